"""The list of commands, and how each way of ending is reported."""

import errno
import io
import os
import sys
import warnings
from collections.abc import Sequence
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from sparrec import __version__
from sparrec.cli.audience import add_items, audience
from sparrec.cli.compare import compare
from sparrec.cli.dataset import dataset
from sparrec.cli.demo import demo
from sparrec.cli.evaluate import evaluate
from sparrec.cli.explain import explain
from sparrec.cli.export import export
from sparrec.cli.index import index
from sparrec.cli.inspect import inspect
from sparrec.cli.output import tell
from sparrec.cli.recommend import recommend, rerank
from sparrec.cli.related import similar, substitutes, together
from sparrec.cli.serve import serve
from sparrec.cli.simulate import estimate, simulate
from sparrec.cli.store import ab, erase
from sparrec.cli.train import train
from sparrec.cli.tune import tune
from sparrec.cli.update import update
from sparrec.errors import InputError, SparrecError
from sparrec.spelling import on_command_line


class _Commands(TyperGroup):
    def invoke(self, ctx: Any) -> Any:
        try:
            with on_command_line(), warnings.catch_warnings():
                warnings.showwarning = lambda message, *_, **__: tell(str(message))
                result = super().invoke(ctx)
            sys.stdout.flush()
        except SparrecError as error:
            tell(f"Error: {error}")
            raise typer.Exit(2 if isinstance(error, InputError) else 1) from None
        except KeyboardInterrupt:
            advice = " To go on, run the same command with --resume." if ctx.invoked_subcommand == "train" else ""
            advice += " To go on, run the same command again." if ctx.invoked_subcommand == "compare" else ""
            tell(f"Interrupted.{advice}")
            raise typer.Exit(130) from None
        except BrokenPipeError:  # the reader has all that it wants
            _drop_output()
            raise typer.Exit(0) from None
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise
            _drop_output()
            tell(f"Error: {error.strerror}, so the output is not whole. Make room, and run the command again.")
            raise typer.Exit(1) from None
        return result


def _drop_output() -> None:
    """Python flushes once more as it exits, which must not fail again."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


app = typer.Typer(
    cls=_Commands,
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
)
for command in (
    demo,
    inspect,
    train,
    update,
    recommend,
    similar,
    together,
    substitutes,
    rerank,
    audience,
    add_items,
    explain,
    evaluate,
    compare,
    tune,
    index,
    export,
    serve,
    simulate,
    estimate,
    ab,
    erase,
    dataset,
):
    app.command()(command)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"sparrec {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """Turn a log of views, carts, purchases or ratings into recommendations, and see if they beat a baseline.

    Start with `sparrec demo`, which needs no data.
    """


def main(arguments: Sequence[str] | None = None) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper) and not sys.stdout.isatty():
        sys.stdout.reconfigure(encoding="utf-8")  # as in a file that --out writes
    app(arguments, prog_name="sparrec")
