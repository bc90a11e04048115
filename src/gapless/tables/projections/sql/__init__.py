"""SQL projections: from the query over a whole log to the plan that keeps its table."""

from gapless.tables.projections.sql.planner import plan

__all__ = ["plan"]
