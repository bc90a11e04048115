"""The decorators that make a function in projections/*.py a projection of the same name."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias, TypeVar, get_args

from gapless.errors import InvalidInput

F = TypeVar("F", bound=Callable[..., Any])
Names: TypeAlias = str | Sequence[str]
Total: TypeAlias = Literal["sum", "count", "min", "max", "avg"]
Merge: TypeAlias = Literal["append", "latest"] | Mapping[str, Total]

DECLARATION = "__gapless_projection__"


@dataclass(frozen=True)
class FoldDeclaration:
    log: str
    key: tuple[str, ...]


@dataclass(frozen=True)
class FrameDeclaration:
    log: str
    events: Any
    merge: Merge
    key: tuple[str, ...]
    by: tuple[str, ...]
    deleted: str | None
    others: tuple[str, ...] = ()


def fold(log: str, *, key: Names = "_stream") -> Callable[[F], F]:
    """Keep one row for each key, by passing its events in order to `function(state, event)`.

    The state is None at first, and returning None deletes the row. The table has the key and the
    fields of the state's class. States commit with the cursor, so a crash repeats no event.
    """
    if not _names(key):
        raise InvalidInput("A fold needs a key. Name at least one column.")
    return _declaring(FoldDeclaration(log, _names(key)))


def projection(
    log: str,
    *others: str,
    events: Any = Any,
    merge: Merge = "append",
    key: Names = (),
    by: Names = "_version",
    deleted: str | None = None,
) -> Callable[[F], F]:
    """Keep a table from `function(events: DataFrame) -> DataFrame`, which may join and aggregate.

    It gets a DataFrame for each name: a log, `latest.LOG` or another projection.
    `merge` says what becomes of its rows: `"append"` keeps all; `"latest"` keeps for each `key` the
    greatest `by`, unless its column `deleted` is true; `{"column": "sum"}` totals them by `key`.
    `events` is a class or a union of classes, and the first log's other types are skipped.
    """
    totals = merge.values() if isinstance(merge, Mapping) else ()
    if merge not in ("append", "latest") and not (totals and set(totals) <= set(get_args(Total))):
        raise InvalidInput(
            'merge= must be "append", "latest", or a dict from columns to '
            f"{', '.join(get_args(Total))}."
        )
    if merge in ("append", "latest") and bool(key) != (merge == "latest"):
        raise InvalidInput('merge="latest" needs key=, and merge="append" takes none.')
    if merge != "latest" and (deleted or by != "_version"):
        raise InvalidInput('by= and deleted= go with merge="latest" only. Remove them.')
    return _declaring(
        FrameDeclaration(log, events, merge, _names(key), _names(by), deleted, others)
    )


def _names(names: Names) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names)


def _declaring(spec: FoldDeclaration | FrameDeclaration) -> Callable[[F], F]:
    if not isinstance(spec.log, str):
        raise InvalidInput('Name the log first, as in @gapless.fold("orders").')

    def decorate(function: F) -> F:
        setattr(function, DECLARATION, spec)
        return function

    return decorate
