"""SQL projections: from the query over a whole log to the plan that keeps its table."""

from gapless.tables.projections.sql.planner import make_plan

__all__ = ["make_plan"]
