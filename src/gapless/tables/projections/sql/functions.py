"""Spark's functions that are not a pure function of one row.

The lists are Spark's, not the parser's, and a test compares them with Spark's own registry.
"""

from gapless.errors import InvalidInput
from gapless.tables.projections.sql.source import calls, tokenized


def number_of_aggregate(sql: str, start: int) -> int | None:
    """The place of the call at this offset among the query's different `BASIC` calls."""
    basic = [call for call in calls(tokenized(sql)) if call.name in BASIC]
    different = list({tuple(call.span.words): None for call in basic})
    return next(
        (different.index(tuple(c.span.words)) for c in basic if c.span.start == start), None
    )


def not_deterministic(
    what: str, fix: str = "Use a value from the events, such as _time or _id"
) -> InvalidInput:
    return InvalidInput(
        f"{what} is not deterministic, so the same events could give another table. {fix}."
    )


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


BASIC = ("sum", "count", "min", "max", "avg", "min_by", "max_by")

AGGREGATES = frozenset(BASIC) | _names(
    """
    any any_value approx_count_distinct approx_percentile approx_top_k approx_top_k_accumulate
    approx_top_k_combine array_agg bit_and bit_or bit_xor bitmap_and_agg bitmap_construct_agg
    bitmap_or_agg bool_and bool_or collect_list collect_set collect_union corr count_if
    count_min_sketch covar_pop covar_samp every first first_value grouping grouping_id
    histogram_numeric hll_sketch_agg hll_union_agg kll_merge_agg_bigint kll_merge_agg_double
    kll_merge_agg_float kll_sketch_agg_bigint kll_sketch_agg_double kll_sketch_agg_float kurtosis
    last last_value listagg mean measure median mode percentile percentile_approx percentile_cont
    percentile_disc regr_avgx regr_avgy regr_count regr_intercept regr_r2 regr_slope regr_sxx
    regr_sxy regr_syy schema_of_variant_agg skewness some std stddev stddev_pop stddev_samp
    string_agg theta_intersection_agg theta_sketch_agg theta_union_agg try_avg try_sum
    tuple_intersection_agg_double tuple_intersection_agg_integer tuple_sketch_agg_double
    tuple_sketch_agg_integer tuple_union_agg_double tuple_union_agg_integer var_pop var_samp
    variance vector_avg vector_sum
    """
)

GENERATORS = _names(
    """
    explode explode_outer inline inline_outer json_tuple posexplode posexplode_outer stack
    variant_explode variant_explode_outer
    """
)

WITHOUT_PARENTHESES = _names(
    "current_date current_time current_timestamp current_user session_user"
)
"""Functions that Spark also calls without parentheses."""

NON_DETERMINISTIC = WITHOUT_PARENTHESES | _names(
    """
    aes_encrypt curdate current_catalog current_database current_path current_schema
    input_file_block_length input_file_block_start input_file_name localtime localtimestamp
    monotonically_increasing_id now rand randn random randstr shuffle spark_partition_id uniform
    user uuid version
    """
)

ORDER_DEPENDENT = _names("any_value first first_value last last_value")
"""Aggregates whose result depends on which row Spark happens to read first."""

COLLECTING = _names("array_agg collect_list collect_set collect_union listagg string_agg")
"""Aggregates whose elements come in the order in which Spark happens to read rows."""

ORDER_BLIND = _names("array_contains array_max array_min array_size array_sort size sort_array")

OPAQUE = _names("identifier java_method reflect try_reflect")
"""Functions that run code, or name things, that the query's text does not show."""

ESTIMATING = {
    "mode": "Use mode(x, true), which takes the lowest of the most frequent values",
    **dict.fromkeys(("approx_percentile", "percentile_approx"), "Use percentile or median"),
    **dict.fromkeys(
        (name for name in AGGREGATES if name.startswith(("approx_top_k", "kll_", "histogram_"))),
        "Use an exact aggregate, or set recompute_every",
    ),
}
"""Aggregates whose estimate, or choice among ties, depends on that order, each with the fix."""
