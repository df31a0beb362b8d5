"""Libraries that only an extra installs."""

from importlib.util import find_spec

from sparrec.errors import InputError

_EXTRAS = {"picture": ("images", ("PIL", "transformers")), "text": ("text", ("transformers",))}


def require(medium: str, *modules: str) -> None:
    """Refuses to go on without these modules, or by default without any that the medium's extra brings."""
    extra, everything = _EXTRAS[medium]
    require_extra(f"Reading {medium}s", extra, *(modules or everything))


def require_extra(work: str, extra: str, *modules: str) -> None:
    if not all(map(find_spec, modules)):
        raise InputError(f"{work} needs the extra {extra!r}. Run: pip install 'sparrec[{extra}]'")
