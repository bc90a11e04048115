"""Decides a column's decimal mark and date order. The file must prove them, or an option say."""

from gapless.connectors.importer import numbers, times
from gapless.connectors.importer.rows import BadRow
from gapless.connectors.importer.shapes import ShapeKind
from gapless.connectors.importer.survey import Profile

_STYLES = {ShapeKind.NUMBER: numbers.MARKS, ShapeKind.TIME: times.ORDERS}
_QUESTIONS = {
    ShapeKind.NUMBER: "could have a decimal mark or a thousands separator. "
    "Pass --decimal . or --decimal , to name the decimal mark.",
    ShapeKind.TIME: "does not show the order of its parts. "
    "Pass --date-order dmy or --date-order mdy, or a --date-format.",
}


class Styles:
    def __init__(self, root: Profile, delimiter: str | None) -> None:
        self._usual_mark = "," if delimiter == ";" else "."
        self._proven: dict[ShapeKind, set[str]] = {kind: set() for kind in _STYLES}
        for column in root.walk():
            for kind, proven in self._proven.items():
                pure = all(shape.kind in (kind, ShapeKind.GAP) for shape in column.values)
                if pure and len(possible := _possible(column, kind)) == 1:
                    proven.update(possible)

    def of(self, column: Profile, kind: ShapeKind, name: str) -> str:
        """Picks a style by the column's own values, or else by those of the other columns."""
        possible = _possible(column, kind)
        if len(possible) == 1:
            return possible[0]
        style = possible[0]
        for shape, seen in column.values.items():
            if shape.disputed and shape.kind is kind:
                settle = self._order if kind is ShapeKind.TIME else self._mark
                if not (style := settle(seen.text.strip("' "))):
                    raise BadRow(seen.line, name, f"{seen.text} {_QUESTIONS[kind]}")
        return style

    def _order(self, text: str) -> str:
        proven = self._proven[ShapeKind.TIME]
        return next(iter(proven)) if len(proven) == 1 and not times.has_short_year(text) else ""

    def _mark(self, text: str) -> str:
        """Picks a decimal mark. A wrong one is a thousandfold error, so two signs must agree."""
        proven, own = self._proven[ShapeKind.NUMBER], "," if "," in text else "."
        if len(proven) == 1:
            [mark] = proven
            return mark if mark in (own, self._usual_mark) else ""
        return own if own == self._usual_mark == "." else ""


def _possible(column: Profile, kind: ShapeKind) -> list[str]:
    """Returns the styles that read the most values. Unreadable values are reported later."""
    read = dict.fromkeys(_STYLES[kind], 0)
    for shape, seen in column.values.items():
        for style, _ in shape.readings:
            if style in read:
                read[style] += seen.count
    return [style for style, count in read.items() if count == max(read.values())]
