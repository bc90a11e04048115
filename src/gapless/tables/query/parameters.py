"""A query's `$1`, `$2` and so on. Their values go to the driver, and never into the SQL."""

from collections.abc import Sequence
from datetime import date, datetime
from decimal import Decimal
from enum import Enum
from uuid import UUID

from sqlglot import exp

from gapless.errors import InvalidInput, counted
from gapless.schema.values import in_column

_AS_TEXT = {Decimal: "decimal", datetime: "timestamptz", date: "date"}
_AS_THEY_ARE = (str, bytes, int, float, type(None))
_LISTS = (list, tuple, set, frozenset)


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
    bound: list[object] = []
    slots: dict[int, list[exp.Expr]] = {}
    for number, value in enumerate(values, 1):
        for item in value if isinstance(value, _LISTS) else [value]:
            driven, kind = _bound(number, item)
            bound.append(driven)
            slot = exp.var(f"${len(bound)}")
            slots.setdefault(number, []).append(exp.cast(slot, kind) if kind else slot)
    for node in reversed(nodes):  # inner ones first
        number = int(node.name)
        items = [slot.copy() for slot in slots.get(number, [])]
        if isinstance(values[number - 1], _LISTS):
            _spread(node, items)
        else:
            node.replace(items[0])
    return bound


def _spread(node: exp.Expr, items: list[exp.Expr]) -> None:
    """Writes `x IN ($1)`, `x = ANY($1)` or `x <> ALL($1)` with a parameter for each item."""
    while isinstance(node.parent, exp.Paren):
        node = node.parent
    holder, test = node.parent, node.parent and node.parent.parent
    is_all = isinstance(holder, exp.All) or (
        isinstance(holder, exp.Anonymous) and holder.name.lower() == "all"
    )
    if isinstance(holder, exp.In) and node.arg_key != "this" and len(holder.expressions) <= 1:
        test = holder
    elif not (
        isinstance(test, exp.NEQ)
        if is_all
        else isinstance(holder, exp.Any) and isinstance(test, exp.EQ)
    ):
        raise InvalidInput(
            "A list is a parameter only in `x IN ($1)` or `x = ANY($1)`. Write that."
        )
    assert test
    # The operand stays for an empty list too, since it may hold parameters.
    among: exp.Expr = exp.In(this=test.this, expressions=items or [exp.null()])
    among = exp.Paren(this=among if items else exp.And(this=exp.false(), expression=among))
    test.replace(exp.Paren(this=exp.Not(this=among)) if isinstance(test, exp.NEQ) else among)


def _bound(number: int, value: object) -> tuple[object, str | None]:
    value = value.value if isinstance(value, Enum) else value
    value = str(value) if isinstance(value, UUID) else in_column(value)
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
            "date, a time, a UUID, an enum, None, or a list of these."
        )
    return value, None


def _is_text(value: str) -> bool:
    return "\0" not in value and value.encode(errors="replace").decode() == value
