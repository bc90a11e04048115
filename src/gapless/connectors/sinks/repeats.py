"""Applies `dedupe_by` within one batch, for every sink."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from gapless.schema.types import quote

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

_RANK = "_gapless_rank"


def first_of_each(rows: DataFrame, field: str, order: Sequence[str]) -> DataFrame:
    """Keep the first row for each value. A row whose field is null is never a duplicate."""
    name, earliest = quote(field), ", ".join(map(quote, order or [field]))
    rank = f"row_number() OVER (PARTITION BY {name} ORDER BY {earliest}) AS {_RANK}"
    return rows.selectExpr("*", rank).where(f"{_RANK} = 1 OR {name} IS NULL").drop(_RANK)
