"""A page that needs no other file, no network and no script."""

import os
from html import escape
from importlib.resources import files

from sparrec.io.atomic import atomic_write

_STYLE = """
:root { color-scheme: light dark; --up: 217 72 15; --faint: #8884; }
body { font: 15px/1.45 system-ui, sans-serif; max-width: 76rem; margin: 2rem auto; padding: 0 1rem; }
h1 { font-size: 1.5rem; } h2 { font-size: 1.15rem; margin-top: 2rem; overflow-wrap: anywhere; }
.scroll { overflow-x: auto; }
table { border-collapse: collapse; }
th, td { padding: .3rem .6rem; text-align: left; border-bottom: 1px solid var(--faint); }
.number { text-align: right; font-variant-numeric: tabular-nums; }
.bar { height: 1rem; background: rgb(var(--up)); }
"""


def page(title: str, body: str, style: str) -> str:
    """`body` is HTML, in which all of the user's text has been escaped."""
    policy = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"
    return (
        '<!doctype html><html lang="en"><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f'<meta http-equiv="Content-Security-Policy" content="{policy}">'
        f"<title>{escape(title)}</title><style>{style}</style>{body}</html>\n"
    )


def stylesheet(name: str) -> str:
    return files(__package__).joinpath(name).read_text(encoding="utf-8")


def write_page(path: str | os.PathLike[str], title: str, body: str, style: str = _STYLE) -> None:
    write_html(path, page(title, f"<h1>{escape(title)}</h1>\n{body}", style))


def write_html(path: str | os.PathLike[str], html: str) -> None:
    with atomic_write(path) as temporary:
        temporary.write_text(html, encoding="utf-8", errors="replace")
