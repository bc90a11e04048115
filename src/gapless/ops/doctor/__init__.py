"""Finds the settings that lose or reorder records: `gather` reads facts, `rules` judges them."""

from typing import TYPE_CHECKING

from gapless.ops.doctor.report import DoctorReport, Finding, Unchecked

if TYPE_CHECKING:
    from gapless.tables.context import ProjectContext

__all__ = ["DoctorReport", "Finding", "Unchecked", "examine"]


def examine(project: "ProjectContext", *, with_jvm: bool = True) -> DoctorReport:
    """Writes nothing and starts no server. Reading the Java client's defaults takes a JVM."""
    from gapless.ops.doctor.examination import Examination

    examination = Examination()
    examination.add_project(project, with_jvm=with_jvm)
    return examination.report()
