"""The columns and the keys of flows, as they follow from the nodes of Spark's plan."""

from collections.abc import Sequence

from pyspark.sql.types import MapType

from gapless.tables.operators import encoding
from gapless.tables.operators.base import Column, Flow, Step
from gapless.tables.spark.catalyst import nodes
from gapless.tables.spark.catalyst.expressions import Expression, transform


def columns_of(
    values: Sequence[Expression], origins: Sequence[tuple[str, str] | None] = ()
) -> list[Column]:
    known = [*origins, *[None] * len(values)]
    return [Column(value.text, value.type, at) for value, at in zip(values, known, strict=False)]


def selected(rows: Flow, own: Sequence[Expression], values: Sequence[Expression]) -> Flow:
    origins = [None if (at := v.index_in(own)) is None else rows.columns[at].origin for v in values]
    step = Step("project", ", ".join(value.text for value in values), transform(own, values))
    return rows.then(step, columns_of(values, origins))


def with_key(rows: Flow, node: nodes.Node, key: Sequence[Expression]) -> Flow:
    """Maps and collated values are left out of the key, since equal ones can hash differently."""
    hashed = (value for value in key if not encoding.contains(value.type, MapType))
    plain = [value for value in hashed if not encoding.is_collated(value.type)]
    return selected(rows, node.columns, [*node.columns, *plain])


def joined_key(
    node: nodes.Join, left: tuple[int, ...] | None, right: tuple[int, ...] | None
) -> Sequence[int] | None:
    if node.kind in ("semi", "anti", "exists", "single"):
        return left
    if left is None or right is None or node.kind == "full":
        return None
    shifted = [at + len(node.left.columns) for at in right]
    if node.kind != "right" and set(right) <= {
        k.index_in(node.right.columns) for k in node.right_keys
    }:
        return left
    if node.kind != "left" and set(left) <= {k.index_in(node.left.columns) for k in node.left_keys}:
        return shifted
    return [*left, *shifted]
