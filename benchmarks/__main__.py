"""Runs the benchmarks, and prints each ratio beside its target. Higher is always better."""

import argparse
import json
import shutil
import sys

from benchmarks import appends, joins, latency, others, projections, relay, release, tpch
from benchmarks.arguments import new_file, positive, thousands
from benchmarks.stage import stage
from benchmarks.targets import TARGETS

_EVENTS = 1_000_000
BENCHMARKS = {
    "append-8": appends.single,
    "append-bulk": appends.bulk,
    "relay": relay.relay,
    "rows": projections.rows,
    "aggregate": projections.aggregate,
    "floor": projections.floor,
    "quix": others.quix,
    "connect": others.connect,
    "latency": latency.latency,
    "latency-tuned": latency.latency_tuned,
    "shared": projections.shared,
    "join-change": tpch.join_change,
    "join-flink": joins.join_flink,
    "import": release.import_,
    "rebuild": release.rebuild,
    "audit": release.audit,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument(
        "--only", nargs="+", choices=BENCHMARKS, default=list(BENCHMARKS), help="By default, all."
    )
    parser.add_argument(
        "--events",
        type=thousands,
        default=_EVENTS,
        help="By default a million. append-bulk takes 1/4, append-8 1/40, latency always 15,000.",
    )
    parser.add_argument("--runs", type=positive, default=3, help="For each median; by default 3.")
    parser.add_argument("--out", type=new_file, help="Write the ratios here, as JSON.")
    options = parser.parse_args()
    if options.events != _EVENTS:
        print(f"The targets are meant for {_EVENTS:,} events.", file=sys.stderr)
    ratios = {}
    with stage(options.events, options.runs) as servers:
        for name in (name for name in BENCHMARKS if name in options.only):
            if lack := _lack(name):
                print(f"{name}: left out, since it needs {lack}.", file=sys.stderr)
                continue
            print(f"{name}:", file=sys.stderr)
            result = BENCHMARKS[name](servers)
            ratios[name], target = round(result.ratio, 2), TARGETS.get(name)
            verdict = (
                f"target {target}, {'met' if result.ratio >= target else 'MISSED'}"
                if target
                else "no target"
            )
            times = f"{result.ours:.3f} s against {result.theirs:.3f} s"
            print(
                f"{name:13} {result.ratio:5.2f}  ({verdict})  {times}  {result.remark}", flush=True
            )
            if options.out:
                options.out.write_text(json.dumps(ratios, indent=2) + "\n")


def _lack(name: str) -> str | None:
    if name in ("connect", "join-flink") and not shutil.which("mvn"):
        return "Maven (mvn)"
    if name in ("import", "rebuild", "audit") and not release.has_history():
        return f"git, and a clone with the commit {release.RELEASE}"
    return None


if __name__ == "__main__":
    main()
