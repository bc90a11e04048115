"""A query's `$1`, `$2` and so on. Their values go to the driver, and never into the SQL."""

from collections.abc import Sequence
from datetime import date, datetime
from decimal import Decimal

from sqlglot import exp

from gapless.errors import InvalidInput, counted

_AS_TEXT = {Decimal: "decimal", datetime: "timestamptz", date: "date"}
_AS_THEY_ARE = (str, bytes, int, float, type(None))


def bind(tree: exp.Query, values: Sequence[object]) -> list[object]:
    """Marks the parameters' types in the tree, and gives what the driver takes for them."""
    if not isinstance(values, list | tuple):
        raise InvalidInput("A query's parameters are a list. Write query(sql, [value]).")
    nodes = list(tree.find_all(exp.Parameter, exp.Placeholder))
    if {node.name for node in nodes} != {str(n) for n in range(1, len(values) + 1)}:
        raise InvalidInput(
            f"The query's parameters do not match its {counted(len(values), 'value')}. "
            "Write $1 for the first, $2 for the second, and so on."
        )
    bound = [_bound(number, value) for number, value in enumerate(values, 1)]
    for node in nodes:
        parameter, kind = exp.var(f"${node.name}"), bound[int(node.name) - 1][1]
        node.replace(exp.cast(parameter, kind) if kind else parameter)
    return [value for value, _ in bound]


def _bound(number: int, value: object) -> tuple[object, str | None]:
    if isinstance(value, datetime) and value.tzinfo is None:
        raise InvalidInput(f"The time ${number} has no zone. Give it one, such as datetime.UTC.")
    if isinstance(value, str) and not _is_text(value):
        raise InvalidInput(f"${number} is not text that a table can hold. Pass valid Unicode.")
    if isinstance(value, int) and value.bit_length() > 63:
        value = Decimal(value)
    for cls, kind in _AS_TEXT.items():
        if isinstance(value, cls):
            return str(value), kind
    if not isinstance(value, _AS_THEY_ARE):
        raise InvalidInput(
            f"${number} is a {type(value).__name__}. Pass text, bytes, a number, a boolean, a "
            "date, a time or None."
        )
    return value, None


def _is_text(value: str) -> bool:
    return "\0" not in value and value.encode(errors="replace").decode() == value
