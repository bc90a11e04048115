"""The doctor's report: what it found, and what it could not check."""

from typing import Literal, TypeAlias

from msgspec import Struct

Severity: TypeAlias = Literal["risk", "warning", "note"]
SEVERITIES: tuple[Severity, ...] = ("risk", "warning", "note")


class Finding(Struct, frozen=True):
    id: str
    """The rule's id, which is stable and listed in docs/operate/doctor.md."""
    severity: Severity
    """A "risk" means that records can be lost or reordered."""
    subject: str
    problem: str
    danger: str
    """What could be lost, and when."""
    fix: str


class Unchecked(Struct, frozen=True):
    subject: str
    reason: str


class DoctorReport(Struct, frozen=True):
    findings: list[Finding]
    """The findings, the most severe first."""
    checked: list[str]
    unchecked: list[Unchecked]

    @property
    def has_risks(self) -> bool:
        return any(finding.severity == "risk" for finding in self.findings)
