"""Draws a graph as `gapless explain` prints it: each operator above what it reads."""

from collections.abc import Iterator

from gapless.tables.operators.base import Branch, Flow, Operator, Source
from gapless.tables.operators.graph import Graph

_WIDTH = 160
_SHOWN = {
    "filter": "filter {}",
    "explode": "{}",
    "expand": "one row for each grouping set or window",
    "python": "Python functions",
}


def draw(name: str, graph: Graph) -> str:
    key = graph.relation.key
    kept = "rows are only added" if graph.relation.is_append_only else "rows come and go"
    if key is not None:
        kept = f"one row per {', '.join(key)}" if key else "a single row"
    lines = [f"{name}: {kept}", *_below([graph.flow], set())]
    return "\n".join([*lines, *graph.notes])


def _below(flows: list[Flow], seen: set[Operator]) -> Iterator[str]:
    drawn = [list(_flow(flow, seen)) for flow in flows]
    for index, lines in enumerate(drawn, 1):
        first, rest = ("└─ ", "   ") if index == len(drawn) else ("├─ ", "│  ")
        yield from ((rest if n else first) + line for n, line in enumerate(lines))


def _flow(flow: Flow, seen: set[Operator]) -> Iterator[str]:
    if len(flow.branches) > 1:
        yield "union all (no state)"
        yield from _below([Flow(flow.columns, (branch,)) for branch in flow.branches], seen)
        return
    start, steps = flow.branches[0].start, flow.branches[0].steps
    for index, step in reversed(list(enumerate(steps))):
        if step.kind in _SHOWN:
            yield f"{_short(_SHOWN[step.kind].format(step.text))} (no state)"
            yield from _below([Flow(flow.columns, (Branch(start, steps[:index]),))], seen)
            return
    if isinstance(start, Source):
        yield start.name
    elif start in seen:
        yield f"{_short(start.describe().title)} (as above)"
    else:
        seen.add(start)
        described = start.describe()
        yield _short(described.title)
        yield f"│  State: {described.state}. A changed row costs {described.cost}."
        yield from _below(list(start.inputs), seen)


def _short(text: str) -> str:
    return text if len(text) <= _WIDTH else f"{text[: _WIDTH - 1]}…"
