"""Orders projections that read one another, and finds those that commit together."""

from collections.abc import Collection, Mapping


def in_order(reads: Mapping[str, Collection[str]]) -> tuple[list[str], dict[str, list[str]]]:
    """The names with each after those that it reads, and the cycle of each that is in one."""
    order: list[str] = []
    cycles: dict[str, list[str]] = {}
    for start in sorted(reads):
        path, waiting = [start], [sorted(reads[start])]
        while path:
            if not waiting[-1]:
                waiting.pop()
                if (name := path.pop()) not in order:
                    order.append(name)
            elif (name := waiting[-1].pop(0)) in path:
                cycle = path[path.index(name) :]
                cycles |= {each: [*cycle[n:], *cycle[: n + 1]] for n, each in enumerate(cycle)}
            elif name in reads and name not in order:
                path.append(name)
                waiting.append(sorted(reads[name]))
    return order, cycles


def connected(reads: Mapping[str, Collection[str]]) -> list[list[str]]:
    """The names in groups, none of which reads another. Each keeps the mapping's order."""
    groups: list[set[str]] = []
    for name, parents in reads.items():
        linked = [group for group in groups if group & {*parents}]
        groups = [*(g for g in groups if g not in linked), {name}.union(*linked)]
    return [[name for name in reads if name in group] for group in groups]
