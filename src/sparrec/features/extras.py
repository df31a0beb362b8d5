"""Libraries that only an extra installs."""

from sparrec.errors import require_extra

_EXTRAS = {"picture": ("images", ("PIL", "transformers")), "text": ("text", ("transformers",))}


def require(medium: str, *modules: str) -> None:
    """Refuses to go on without these modules, or by default without any that the medium's extra brings."""
    extra, everything = _EXTRAS[medium]
    require_extra(f"Reading {medium}s", extra, *(modules or everything))
