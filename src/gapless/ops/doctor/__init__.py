"""Finds the settings that can lose or reorder records.

`gather` and `clients` read `facts`, and `rules` judges them. A new check goes in `rules`.
"""

from typing import TYPE_CHECKING

from gapless.ops.doctor.report import DoctorReport, Finding, Unchecked

if TYPE_CHECKING:
    from gapless.tables.context import ProjectContext

__all__ = ["DoctorReport", "Finding", "Unchecked", "examine"]


def examine(project: "ProjectContext", *, with_jvm: bool = True) -> DoctorReport:
    """Examine a project, writing nothing and starting no server. Java's defaults need a JVM."""
    from gapless.ops.doctor.examination import Examination

    examination = Examination()
    examination.add_project(project, with_jvm=with_jvm)
    return examination.report()
