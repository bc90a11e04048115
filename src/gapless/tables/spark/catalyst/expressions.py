"""Runs the expressions and nodes of one plan on the rows of another.

The rows come as a DataFrame with the columns `c0`, `c1` and so on, and one more, `WEIGHT`, that
passes through unchanged. The result has the same form.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

from pyspark.sql import DataFrame
from pyspark.sql.types import DataType, _parse_datatype_json_string

from gapless.tables.spark.catalyst.bridge import (
    Java,
    expression,
    frame_of,
    items,
    java_class,
    logical,
    option,
    plan_of,
    seq,
)

WEIGHT = "_gapless_weight"
Transform: TypeAlias = Callable[[DataFrame], DataFrame]


@dataclass(frozen=True, eq=False)
class Expression:
    java: Java

    @cached_property
    def type(self) -> DataType:
        return _parse_datatype_json_string(self.java.dataType().json())

    @cached_property
    def id(self) -> int | None:
        """The identity of the column that it is, if it is nothing more."""
        return self.java.exprId().id() if self.java.nodeName() == "AttributeReference" else None

    @cached_property
    def text(self) -> str:
        """Its SQL, without the numbers that differ each time a query is planned."""
        text = self.java.sql() if self.id is None else self.java.name()
        return re.sub(r"#\d+L?|(?<=_common_expr)_\d+", "", text)

    def index_in(self, columns: Sequence["Expression"]) -> int | None:
        ids = [column.id for column in columns]
        return ids.index(self.id) if self.id in ids else None

    def only_if(self, test: "Expression | None") -> "Expression":
        """It is null, and is not evaluated, unless the test is true."""
        if test is None:
            return self
        null = expression("Literal")(None, self.java.dataType())
        return Expression(expression("If")(test.java, self.java, null))


def expressions(values: Java) -> list[Expression]:
    return list(map(Expression, items(values)))


def numbered(count: int) -> list[str]:
    return [f"c{index}" for index in range(count)]


def named(name: str) -> Java:
    return java_class("sql.catalyst.analysis.UnresolvedAttribute").quoted(name)


def alias(value: Java, attribute: Java) -> Java:
    """The value under the attribute's identity, so that its references find the value."""
    metadata, nothing = option(attribute.metadata()), seq([])
    identity = attribute.name(), attribute.exprId()
    return expression("Alias")(value, *identity, nothing, metadata, nothing)


def fresh(value: Java, name: str = "value") -> Java:
    identity = expression("NamedExpression").newExprId()
    return expression("Alias")(value, name, identity, seq([]), option(), seq([]))


def as_child(frame: DataFrame, columns: Sequence[Expression], carried: Sequence[Java]) -> Java:
    """A plan of the frame's rows that can stand in for the child with these columns."""
    given = zip(numbered(len(columns)), columns, strict=True)
    aliases = [alias(named(name), column.java) for name, column in given]
    return logical("Project")(seq([*aliases, *carried]), plan_of(frame))


def as_frame(like: DataFrame, plan: Java, values: Sequence[Java], weight: Java) -> DataFrame:
    aliases = [*map(fresh, values, numbered(len(values))), fresh(weight, WEIGHT)]
    return frame_of(like.sparkSession, logical("Project")(seq(aliases), plan))


def transform(
    columns: Sequence[Expression],
    values: Sequence[Expression],
    node: Callable[[Java], Java] = lambda child: child,
) -> Transform:
    """Selects the values from rows with these columns, after `node` has been applied to them."""

    def apply(frame: DataFrame) -> DataFrame:
        weight = named(WEIGHT)
        plan = node(as_child(frame, columns, [weight]))
        return as_frame(frame, plan, [value.java for value in values], weight)

    return apply
