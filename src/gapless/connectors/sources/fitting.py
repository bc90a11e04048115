"""Fits values that the table's types allow and Spark's do not, and says which were changed.

PostgreSQL's plain `numeric` has no scale. A fixed large one would leave no digits for a product of
two such columns, so the log's scale grows with the values, up to `MAX_SCALE`.
"""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from gapless.connectors.sources.table import TableLayout
from gapless.connectors.sources.values import MAX_SCALE
from gapless.schema.log_schema import MAX_PRECISION
from gapless.schema.types import ArrayType, Columns, DecimalType, Scalar, Type

_NUMBER = re.compile(r"(\d+)(?:\.(\d+))?")
_NO_DATE = re.compile(r"infinity|0000-\d\d-\d\d|-00-|-\d\d-00")


def fit(layout: TableLayout, raw: Mapping[str, Sequence[Any]]) -> tuple[Columns, dict[str, str]]:
    """Returns the wider types that these values need, and a notice for each column they change."""
    wider, notices = {}, {}
    for name, declared in layout.columns.items():
        of = innermost(declared)
        if of in (Scalar.DATE, Scalar.TIMESTAMP) and _NO_DATE.search(_joined(raw[name])):
            notices[name] = f"Infinite or zero dates in the column {name!r} are stored as null."
        elif name in layout.unbounded and isinstance(of, DecimalType):
            numbers = _NUMBER.findall(_joined(raw[name]))
            before = max([of.precision - of.scale, *(len(whole) for whole, _ in numbers)])
            after = max([of.scale, *(len(fraction.rstrip("0")) for _, fraction in numbers)])
            scale = min(after, max(of.scale, MAX_SCALE))
            if of.precision < before + scale <= MAX_PRECISION:
                wider[name] = with_innermost(declared, DecimalType(before + scale, scale))
            if scale < after and name not in layout.key:
                notices[name] = (
                    f"Values in the column {name!r} are rounded to {scale} decimal places. To keep "
                    "more, give it a larger scale or the type string in the log's schema."
                )
    return wider, notices


def innermost(of: Type) -> Type:
    return innermost(of.element) if isinstance(of, ArrayType) else of


def with_innermost(of: Type, inner: Type) -> Type:
    return ArrayType(with_innermost(of.element, inner)) if isinstance(of, ArrayType) else inner


def _joined(column: Sequence[Any]) -> str:
    return " ".join([value for value in column if type(value) is str])
