"""Stages a known failure on real servers, for the usual hand-made set-up and for Gapless.

Each module here is a drill: `late_commit.py` is `gapless drill late-commit`. It has a function
`run(stage: Stage) -> DrillReport`, and its docstring's first line says what happens.
"""

import importlib
import pkgutil

from gapless.errors import InvalidInput, did_you_mean
from gapless.ops.drills.kit.report import DrillReport
from gapless.ops.drills.kit.stage import Stage


def names() -> list[str]:
    modules = pkgutil.iter_modules(__path__)
    return sorted(module.name.replace("_", "-") for module in modules if not module.ispkg)


def run(name: str, stage: Stage) -> DrillReport:
    if name not in names():
        raise InvalidInput(f"There is no drill {name!r}. {did_you_mean(name, names())}")
    report: DrillReport = importlib.import_module(f"{__name__}.{name.replace('-', '_')}").run(stage)
    return report
