"""Decides when an audit counts two values as equal."""

from collections.abc import Iterator

from pyspark.sql import DataFrame
from pyspark.sql.types import DataType, StructType

from gapless.schema.types import quote
from gapless.tables.changes import storable
from gapless.tables.spark.catalyst.expressions import WEIGHT

TOLERANCE = 1e-9
"""Sums of floats depend on their order, so floats agree within this, relative or absolute."""


def agree(left: str, right: str, kind: str) -> str:
    """Return a Spark SQL test that is never null. An infinity or a NaN equals only itself."""
    if kind not in ("float", "double"):
        return f"{left} <=> {right}"
    gap, size = f"abs({left} - {right})", f"greatest(1, least(abs({left}), abs({right})))"
    is_close = f"{gap} < double('Infinity') AND {gap} <= {TOLERANCE} * {size}"
    return f"({left} <=> {right} OR ({is_close}) IS TRUE)"


def surplus(first: DataFrame, second: DataFrame) -> DataFrame:
    """The rows of which one side has more, with the `surplus` of the first's `WEIGHT`."""
    columns = [name for name in first.columns if name != WEIGHT]
    floats = [name for name, kind in first.dtypes if kind in ("float", "double")]
    sides = first.select(*columns, WEIGHT).union(second.selectExpr(*columns, f"-{WEIGHT}"))
    found = sides.groupBy(*columns).sum(WEIGHT).toDF(*columns, "surplus").where("surplus != 0")
    return (
        _without_rounding(found, [c for c in columns if c not in floats], floats)
        if floats
        else found
    )


def flattened(rows: DataFrame) -> DataFrame:
    """Each field of a struct as a column, so that its floats can be rounded, and `WEIGHT`."""

    def fields(value: str, kind: DataType) -> Iterator[str]:
        if not isinstance(kind, StructType):
            yield value
        for each in kind if isinstance(kind, StructType) else ():
            yield from fields(f"{value}.{quote(each.name)}", each.dataType)

    values = (v for f in rows.schema if f.name != WEIGHT for v in fields(quote(f.name), f.dataType))
    return storable(
        rows.selectExpr(
            *(f"{v} AS c{n}" for n, v in enumerate(values)), f"coalesce({WEIGHT}, 1) AS {WEIGHT}"
        )
    )


def _without_rounding(surplus: DataFrame, exact: list[str], floats: list[str]) -> DataFrame:
    """Drop rows that pair up, in sorted order, with a row that differs only by rounding."""
    keys = ", ".join([*exact, "sign(surplus)"])
    copies = surplus.selectExpr("*", "explode(sequence(1L, abs(surplus))) AS copy").selectExpr(
        *exact,
        *floats,
        "cast(sign(surplus) AS bigint) AS surplus",
        f"row_number() OVER (PARTITION BY {keys} ORDER BY {', '.join(floats)}) AS pair",
    )
    pair = f"OVER (PARTITION BY {', '.join([*exact, 'pair'])})"
    tests = [f"count(*) {pair} = 2"]
    for column in floats:
        low, high = f"min({column}) {pair}", f"max({column}) {pair}"
        tests.append(f"count({column}) {pair} != 1 AND {agree(low, high, 'double')}")
    return copies.selectExpr("*", f"{' AND '.join(tests)} AS agrees").where("NOT agrees")
