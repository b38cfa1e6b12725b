"""Numbers and units as tools, locales and spreadsheets write them. Where two readings exist, we never guess."""

import functools
import re
from collections.abc import Callable, Iterable
from decimal import Decimal

_MISSING = frozenset({"", "-", "na", "n/a", "#n/a", "nan", "-nan", "inf", "-inf", "null", "none"})
_GROUPING_SPACES = re.compile(r"(?<=\d)[\s'\u2019_](?=\d{3}(?!\d))")
_FORMS = {
    mark: re.compile(
        rf"[+-]?(\d+|[1-9]\d{{0,2}}(\{other}\d{{2,3}})*\{other}\d{{3}}|(?=\{mark}\d))(\{mark}\d*)?([eE][+-]?\d{{1,3}})?",
        re.A,
    )
    for mark, other in (".,", ",.")
}
_NANOSECONDS = {"n": 1, "u": 10**3, "\u00b5": 10**3, "\u03bc": 10**3, "m": 10**6, "": 10**9}
_LONGEST = 400
_PREFIXES = {"": 1, "K": 10**3, "M": 10**6, "G": 10**9, "T": 10**12}


class Ambiguous(ValueError):
    pass


class Numbers:
    """Reads the numbers of one file. The other cells decide what 1,234 means."""

    def __init__(self, cells: Callable[[], Iterable[str]], separator: str) -> None:
        self._cells, self._separator = cells, separator

    @functools.cached_property
    def _decimal_mark(self) -> str | None:
        return _only_mark(_readings(cell) for cell in self._cells() if "." in cell or "," in cell)

    def parse(self, text: str, whole_peers: Callable[[], Iterable[str]] | None = None) -> Decimal | None:
        """None for a missing value. ValueError for what is no number, Ambiguous for what could be two.

        Where the value is known to be whole, `whole_peers` gives others that were written the same way.
        """
        if text.isascii() and text.isdigit() and len(text) < _LONGEST:
            return Decimal(text)
        if text.lower() in _MISSING:
            return None
        readings = _readings(text)
        if not readings:
            raise ValueError(text)
        if len(set(readings.values())) == 1:
            return next(iter(readings.values()))
        mark = self._decimal_mark
        if whole_peers:
            peers = (_whole(_readings(cell)) for cell in whole_peers())
            # Only ncu uses commas both between cells and between digits, and there they group thousands.
            native = "." if "," in text and self._separator == "," else None
            mark = _only_mark([_whole(readings)]) or _only_mark(peers) or mark or native
        if mark is None:
            raise Ambiguous(text)
        return readings[mark]


def _only_mark(cells: Iterable[dict[str, Decimal]]) -> str | None:
    """The decimal mark, if every cell that allows just one allows the same."""
    marks = {mark for readings in cells if len(readings) == 1 for mark in readings}
    return marks.pop() if len(marks) == 1 else None


def _whole(readings: dict[str, Decimal]) -> dict[str, Decimal]:
    return {mark: value for mark, value in readings.items() if value == value.to_integral_value()}


def _readings(text: str) -> dict[str, Decimal]:
    """The value under each decimal mark that the text allows."""
    text = _GROUPING_SPACES.sub("", text.lstrip("'").rstrip("% \u00a0").replace("\u2212", "-"))
    return {
        mark: Decimal(text.replace("," if mark == "." else ".", "").replace(",", "."))
        for mark, form in _FORMS.items()
        if len(text) < _LONGEST and form.fullmatch(text)
    }


def nanoseconds_in(unit: str) -> int | None:
    match = re.fullmatch(r"(n|u|\u00b5|\u03bc|m|)(?:ano|icro|illi)?s(?:ec(?:onds?)?)?", unit.lower())
    if match and unit.lower().startswith("micro"):
        return _NANOSECONDS["u"]
    return _NANOSECONDS[match[1]] if match else None


@functools.lru_cache(maxsize=256)
def base_unit(unit: str) -> tuple[str, Decimal]:
    """ncu's scaled unit as its base unit and a factor: Gbyte/s is byte/s times 1e9."""
    top, slash, bottom = unit.partition("/")
    (top, times), (under, divided) = _unscaled(top), _unscaled(bottom)
    if under == "ns":  # rates are for each second
        under, divided = "s", divided / _NANOSECONDS[""]
    return top + slash + under, times / divided


def _unscaled(unit: str) -> tuple[str, Decimal]:
    if factor := nanoseconds_in(unit):
        return "ns", Decimal(factor)
    match = re.fullmatch(r"(?i)([KMGT]?)(byte|hz)s?", unit)
    return (match[2].lower(), Decimal(_PREFIXES[match[1].upper()])) if match else (unit, Decimal(1))
