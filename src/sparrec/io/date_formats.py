"""The strptime format that one written date is in."""

import re

ORDERS = ("dmy", "mdy", "ymd")

_CLOCK = re.compile(
    r"((?<![\d:])|(?<=/\d{4}:))"  # Apache has a colon between the year and the hour
    r"\d\d?:\d\d(?P<seconds>:\d\d(\.\d+)?)?(?P<half>\s*[ap]m\b)?"
    r"((?P<gap>\s*(gmt|utc)?)(?P<offset>[+-]\d\d(:?\d\d)?|z)(?P<name> \(.*\)| [a-z]{3,5}| [+-]\d\d+)?"
    r"(?=( \d{4})?$))?",
    re.IGNORECASE,
)
_MONTH = r"(?i)(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_WEEKDAY = r"(?i)(mon|tue|wed|thu|fri|sat|sun)[a-z]*"
_FILLERS = {"t", "at", "of", "utc", "gmt", "z", "st", "nd", "rd", "th", "uhr", "年", "月", "日"}


def format_of(date: str, order: str) -> str | None:
    """`order` settles what the spelling leaves open. None for what is no date, or none in that order."""
    if match := re.fullmatch(r"\d{8}([T ])\d{6}(Z?)", date):
        return f"%Y%m%d{match[1]}%H%M%S{match[2]}"
    clock = _CLOCK.search(date)
    parts = re.split(r"(\d+|[^\W\d_]+)", _CLOCK.sub("\0", date, count=1).replace("%", "%%"))
    words = parts[1::2]
    numbers = [word for word in words if word.isdigit()]
    fields = _fields(numbers, any(re.fullmatch(_MONTH, word) for word in words), order, dashes="-" in parts)
    if fields is None:
        return None
    for at in range(1, len(parts), 2):
        if parts[at].isdigit():
            parts[at] = fields.pop(0)
        elif re.fullmatch(_MONTH, parts[at]):
            parts[at] = "%B"  # takes short names too
        elif re.fullmatch(_WEEKDAY, parts[at]):
            parts[at] = "%A"
        elif parts[at].lower() not in _FILLERS:
            return None
    return "".join(parts).replace("\0", _clock_format(clock) if clock else "")


def order_of(format: str) -> str:
    """Where a format has its day, month and year: one of ORDERS, if it has all three."""
    return "".join(re.findall("%-?([dmYy])", format)).lower()


def _fields(numbers: list[str], named_month: bool, order: str, dashes: bool) -> list[str] | None:
    """The directive for each number of a date."""
    if len(numbers) != (2 if named_month else 3):
        return None
    if len(numbers[0]) == 4:
        return ["%Y", "%d"] if named_month else ["%Y", "%m", "%d"]
    year = "%Y" if len(numbers[-1]) == 4 else "%y"
    if named_month:
        return ["%d", year]
    if order == "ymd":
        return ["%y", "%m", "%d"] if dashes and year == "%y" else None
    return {"dmy": ["%d", "%m", year], "mdy": ["%m", "%d", year]}.get(order)


def _clock_format(clock: re.Match[str]) -> str:
    format = ("%I:%M" if clock["half"] else "%H:%M") + (":%S%.f" if clock["seconds"] else "")
    if clock["half"]:
        format += clock["half"][:-2] + "%p"
    if clock["offset"]:
        format += f"{clock['gap']}%#z{clock['name'] or ''}"
    return format
