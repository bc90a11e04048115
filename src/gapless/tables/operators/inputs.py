"""The flows of a projection's inputs: logs, their latest events, and other tables."""

from collections.abc import Collection, Mapping, Sequence
from functools import partial

from pyspark.sql import DataFrame

from gapless.schema.types import quote
from gapless.tables.changes import Relation, restored
from gapless.tables.operators import dedupe, latest
from gapless.tables.operators.base import Branch, Column, Flow, Operator, Source, Step
from gapless.tables.projections.views import View
from gapless.tables.spark.catalyst.expressions import WEIGHT


class Inputs:
    """All uses of a log share its `Dedupe` and its `Latest`, which hold what any of them reads."""

    def __init__(
        self, relations: Mapping[str, Relation], uses: Sequence[tuple[View, Collection[str]]]
    ) -> None:
        self._relations, self._uses = relations, uses
        self._sources = {
            v.source: Source(v.source, relations[v.source].is_append_only) for v, _ in uses
        }
        self._shared: dict[tuple[str, str], Operator] = {}
        self.operators: list[Operator] = []
        self.read: dict[str, set[str]] = {name: set() for name in self._sources}
        """The columns that are read of each source."""

    def flow(self, view: View, names: Sequence[str]) -> Flow:
        if not view.is_latest:
            return self._events(view, names)
        if (shared := self._shared.get(("latest", view.source))) is None:
            used = self._used(view, latest_only=True) | {"_stream"}
            events = self._events(view, self._in_order(view, used | {*latest.META}))
            columns = [each for each in events.columns if each.name in used]
            shared = latest.Latest(view.source, events, columns)
            self._share("latest", view, shared)
        return _selected(Flow.of(shared), names, ("_stream",))

    def _events(self, view: View, names: Sequence[str]) -> Flow:
        if not view.dedupe:
            return self._read(view, names)
        if (shared := self._shared.get(("dedupe", view.source))) is None:
            used = self._used(view) | {view.dedupe.field[0], *dedupe.META}
            if any(each.is_latest for each, _ in self._uses if each.source == view.source):
                used |= {*latest.META}
            shared = dedupe.Dedupe(
                view.source, self._read(view, self._in_order(view, used)), view.dedupe
            )
            self._share("dedupe", view, shared)
        return _selected(Flow.of(shared), names, None)

    def _read(self, view: View, names: Sequence[str]) -> Flow:
        relation = self._relations[view.source]
        self.read[view.source].update(names)
        columns = [Column(n, relation.schema[n].dataType, (view.source, n)) for n in names]
        values = [
            restored(quote(c.name), c.type) if view.is_table else quote(c.name) for c in columns
        ]
        select = partial(_select, values, WEIGHT if view.is_table else "1L")
        branch = Branch(
            self._sources[view.source], (Step("read", ", ".join(names), select, columns),)
        )
        return Flow(columns, (branch,), _places(relation.key, names))

    def _share(self, kind: str, view: View, operator: Operator) -> None:
        self._shared[kind, view.source] = operator
        self.operators.append(operator)

    def _used(self, view: View, latest_only: bool = False) -> set[str]:
        uses = (n for v, n in self._uses if v.source == view.source and v.is_latest >= latest_only)
        return {name for names in uses for name in names}

    def _in_order(self, view: View, names: Collection[str]) -> list[str]:
        return [name for name in self._relations[view.source].schema.names if name in names]


def _selected(flow: Flow, names: Sequence[str], key: Sequence[str] | None) -> Flow:
    places = [[each.name for each in flow.columns].index(name) for name in names]
    select = partial(_select, [f"c{place}" for place in places], WEIGHT)
    columns = [flow.columns[place] for place in places]
    return flow.then(Step("read", ", ".join(names), select, columns), columns, _places(key, names))


def _select(values: Sequence[str], weight: str, rows: DataFrame) -> DataFrame:
    columns = (f"{value} AS c{index}" for index, value in enumerate(values))
    return rows.selectExpr(*columns, f"{weight} AS {WEIGHT}")


def _places(key: Sequence[str] | None, names: Sequence[str]) -> tuple[int, ...] | None:
    return None if key is None or set(key) - set(names) else tuple(map(names.index, key))
