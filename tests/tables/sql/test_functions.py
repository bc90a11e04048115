"""The planner's lists of functions against Spark's own registry."""

import pytest

from gapless.tables.projections.sql import functions

CATALYST = "org.apache.spark.sql.catalyst"


@pytest.fixture(scope="module")
def registry(spark):
    """Each built-in function's name, with its documented group and its implementing class."""
    builtin = spark._jvm.org.apache.spark.sql.catalyst.analysis.FunctionRegistry.builtin()
    names, found = builtin.listFunction().iterator(), {}
    while names.hasNext():
        name = names.next()
        about = builtin.lookupFunction(name).get()
        found[name.funcName()] = about.getGroup(), about.getClassName()
    return found


def in_group(registry, group):
    return {name for name, (its_group, _) in registry.items() if its_group == group}


def implementing(spark, registry, interface):
    load = spark._jvm.java.lang.Class.forName
    wanted = load(f"{CATALYST}.expressions.{interface}")
    return {name for name, (_, kind) in registry.items() if wanted.isAssignableFrom(load(kind))}


def test_no_aggregate_of_spark_can_pass_for_a_scalar_function(spark, registry):
    aggregates = implementing(spark, registry, "aggregate.AggregateFunction")
    aggregates |= in_group(registry, "agg_funcs")
    assert aggregates - in_group(registry, "window_funcs") - functions.AGGREGATES == set()


def test_every_generator_of_spark_is_known(registry):
    assert in_group(registry, "generator_funcs") - functions.GENERATORS == set()


def test_every_function_that_spark_calls_non_deterministic_is_refused(spark, registry):
    refused = functions.NON_DETERMINISTIC | functions.OPAQUE
    assert implementing(spark, registry, "Nondeterministic") - refused == set()
