"""What the doctor found, and what it could not look at."""

from typing import Literal, TypeAlias

from msgspec import Struct

Severity: TypeAlias = Literal["risk", "warning", "note"]
SEVERITIES: tuple[Severity, ...] = ("risk", "warning", "note")


class Finding(Struct, frozen=True):
    id: str
    """Stable, and listed in docs/operate/doctor.md."""
    severity: Severity
    """A risk is one of loss or disorder."""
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
    """The gravest first."""
    checked: list[str]
    unchecked: list[Unchecked]

    @property
    def has_risks(self) -> bool:
        return any(finding.severity == "risk" for finding in self.findings)
