"""Catalyst's classes and Scala's collections, through Py4J."""

from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from typing import Any, TypeAlias

from py4j.java_gateway import JavaClass
from pyspark import SparkContext
from pyspark.sql import DataFrame, SparkSession

Java: TypeAlias = Any


@cache
def jvm_class(name: str) -> Java:
    gateway: Java = SparkContext._gateway
    return JavaClass(name, gateway._gateway_client)


def java_class(name: str) -> Java:
    """A class under `org.apache.spark`."""
    return jvm_class(f"org.apache.spark.{name}")


@cache
def static(name: str, member: str) -> Java:
    """Py4J would ask the JVM for it at each use."""
    return getattr(jvm_class(name), member)


def logical(name: str) -> Java:
    return java_class(f"sql.catalyst.plans.logical.{name}")


def expression(name: str) -> Java:
    return java_class(f"sql.catalyst.expressions.{name}")


def scala_object(name: str) -> Java:
    """A singleton under `org.apache.spark.sql`."""
    return static(f"org.apache.spark.sql.{name}$", "MODULE$")


def literal(value: int | str) -> Java:
    return scala_object("catalyst.expressions.Literal").apply(value)


def seq(values: Iterable[Java]) -> Java:
    return static("org.apache.spark.api.python.PythonUtils", "toSeq")(list(values))


def option(value: Java = None) -> Java:
    return static("scala.Option", "apply")(value)


def replacing(pairs: Mapping[Java, Java]) -> Java:
    """A Scala map, which Catalyst's `transform` methods take as a partial function."""
    return java_class("api.python.PythonUtils").toScalaMap(dict(pairs))


def items(values: Java) -> list[Java]:
    indexed = values.toVector()
    return [indexed.apply(index) for index in range(indexed.size())]


def walk(tree: Java) -> Iterator[Java]:
    """An expression and all that it contains, or a plan and all below it."""
    yield tree
    for child in items(tree.children()):
        yield from walk(child)


def walk_with_subqueries(plan: Java) -> Iterator[Java]:
    for root in (plan, *items(plan.subqueriesAll())):
        yield from walk(root)


def plan_of(frame: DataFrame) -> Java:
    return frame._jdf.queryExecution().analyzed()


def frame_of(spark: SparkSession, plan: Java) -> DataFrame:
    return DataFrame(java_class("sql.classic.Dataset").ofRows(spark._jsparkSession, plan), spark)
