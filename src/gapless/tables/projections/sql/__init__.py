"""SQL projections: from the query over a whole log to the plan that keeps its table.

To add an aggregate, list it in `functions.INCREMENTAL`, and give it a case in `aggregates.split`
and `aggregates.describe`. `refusals` checks its arguments, and tests/tables/sql its results.
"""

from gapless.tables.projections.sql.planner import make_plan

__all__ = ["make_plan"]
