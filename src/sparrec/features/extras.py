"""Libraries that only an extra installs."""

from importlib.util import find_spec

from sparrec.errors import InputError

_EXTRAS = {"picture": ("images", ("PIL", "transformers")), "text": ("text", ("transformers",))}


def require(medium: str, *modules: str) -> None:
    """Refuses to go on without these modules, or by default without any that the medium's extra brings."""
    extra, everything = _EXTRAS[medium]
    if not all(map(find_spec, modules or everything)):
        raise InputError(f"Reading {medium}s needs the extra {extra!r}. Run: pip install 'sparrec[{extra}]'")
