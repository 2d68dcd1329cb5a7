"""The results of `cranker check`: graded lines, grouped by topic."""

from dataclasses import dataclass
from enum import StrEnum

UNANSWERED = "mend the endpoints, and check again"


class Grade(StrEnum):
    PASS = "pass"
    WARN = "warn"  # the daemon works, but the operator should know
    SKIP = "skip"  # it could not be tested
    FAIL = "FAIL"


@dataclass(frozen=True, slots=True)
class Finding:
    grade: Grade
    subject: str
    detail: str  # unless it passed, it ends with the cure


@dataclass(frozen=True, slots=True)
class Topic:
    title: str
    findings: list[Finding]
