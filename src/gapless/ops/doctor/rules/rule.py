"""The `@rule` decorator, and the phrases that rules share."""

from collections.abc import Callable, Iterable
from typing import Any, TypeAlias, TypeVar

from msgspec import Struct

from gapless.ops.doctor.facts import ClusterFacts, TopicFacts
from gapless.ops.doctor.report import Severity

T = TypeVar("T")
_UNITS = (("day", 86400), ("hour", 3600), ("minute", 60))


class RuleVerdict(Struct, frozen=True):
    severity: Severity
    problem: str
    danger: str
    fix: str


Check: TypeAlias = Callable[[T, ClusterFacts], RuleVerdict | None]


class Rule(Struct, frozen=True):
    id: str
    kind: type
    check: Check[Any]
    is_healed: bool
    """Whether the relay heals this kind of loss from the store."""


RULES: list[Rule] = []


def rule(id: str, kind: type[T], *, is_healed: bool = False) -> Callable[[Check[T]], Check[T]]:
    """Registers a check of each subject of one kind. Users' scripts rely on the id."""

    def register(check: Check[T]) -> Check[T]:
        RULES.append(Rule(id, kind, check, is_healed))
        return check

    return register


def alter(topic: TopicFacts, cluster: ClusterFacts, setting: str) -> str:
    return (
        f"`kafka-configs.sh --bootstrap-server {cluster.address} --alter --entity-type topics "
        f"--entity-name {topic.name} --add-config {setting}`"
    )


def duration(seconds: float) -> str:
    unit, size = next((each for each in _UNITS if seconds >= each[1]), ("second", 1))
    number = f"{seconds / size:,.1f}".removesuffix(".0")
    return f"{number} {unit}{'s' * (number != '1')}"


def short_list(items: Iterable[object], limit: int = 5) -> str:
    texts = [str(item) for item in items]
    return ", ".join(texts[:limit]) + f" and {len(texts) - limit:,} more" * (len(texts) > limit)


def named(noun: str, items: Iterable[object]) -> str:
    """A noun with its items, as in "partition 3" and "partitions 0, 1"."""
    items = list(items)
    return f"{noun}{'s' * (len(items) != 1)} {short_list(items)}"
