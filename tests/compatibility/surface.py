"""Prints every name that users may rely on. After a deliberate change:

python -m tests.compatibility.surface > tests/compatibility/surface.txt
"""

import gc
import inspect
import pkgutil
import re
from importlib import import_module
from pathlib import Path

import msgspec
import typer

import gapless
from gapless import errors, testing
from gapless.cli.main import application
from gapless.client.consumer.consumer import Status
from gapless.client.logs.drafting import AppendOptions
from gapless.client.logs.joining import Joined
from gapless.core.settings import Settings
from gapless.core.telemetry.meter import Meter
from gapless.core.telemetry.probes import Series
from gapless.ops.monitoring import server
from gapless.testing import plugin
from gapless.testing.scenario import Given, When

PACKAGE = Path(gapless.__file__).parent
RETURNED = (Joined, Status, server.Monitor, Given, When)
"""Classes that users get from a call, and never make."""
ANNOTATIONS = ("Consumer", "Log")
"""The same, but exported for type annotations."""
INTERNAL = {
    "Breaker": "delay is_outage",
    "Given": "events evolve",
    "Project": (
        "check_reachable has_store models read_settings running_kafka spark store uses_local_kafka"
    ),
    "Recorded": "of",
    "Retry": "delay",
    "When": "decide",
}
"""Members that only other parts of Gapless use."""


def commands(command=None, words="gapless"):
    command = command or typer.main.get_command(application())
    yield words, command
    for name, each in sorted(getattr(command, "commands", {}).items()):
        yield from commands(each, f"{words} {name}")


def python():
    for name in sorted({*gapless.__all__} - {"errors"}):
        value = getattr(gapless, name)
        yield f"gapless.{name}{'' if name in ANNOTATIONS else _signature(value)}"
        if inspect.isclass(value) and not issubclass(value, Exception):
            yield from _members(value)
    for name in testing.__all__:
        yield f"gapless.testing.{name}{_signature(getattr(testing, name))}"
    for cls in RETURNED:
        yield from _members(cls)
    yield f"options of an append: {', '.join(AppendOptions.__annotations__)}"
    for name, value in sorted(vars(errors).items()):
        if inspect.isclass(value) and issubclass(value, Exception):
            yield f"gapless.errors.{name}({', '.join(base.__name__ for base in value.__bases__)})"
    yield from (f"fixture {name}" for name in sorted(vars(plugin)) if name.startswith("gapless_"))


def command_line():
    for words, command in commands():
        for each in command.params:
            name = "/".join(each.opts) if each.opts[0].startswith("-") else f"<{each.name}>"
            default = "" if each.default is None or each.default is False else f"={each.default}"
            words += f" {name}{default}" if each.required else f" [{name}{default}]"
        yield words


def settings(section=None, path=""):
    for field in (section or msgspec.inspect.type_info(Settings)).fields:
        kind, name = field.type, f"{path}{field.name}"
        if isinstance(kind, msgspec.inspect.DictType):
            kind, name = kind.value_type, f"{name}.NAME"
        if isinstance(kind, msgspec.inspect.StructType):
            yield from settings(kind, f"{name}.")
        else:
            default = "" if field.default is msgspec.NODEFAULT else f" = {field.default!r}"
            choices = f" ({', '.join(sorted(kind.values))})" if hasattr(kind, "values") else ""
            yield f"{name}{default}{choices}"


def environment():
    return sorted({name for text in _sources() for name in re.findall(r'"(GAPLESS_\w+)"', text)})


def routes():
    return sorted(set(re.findall(r'"(/\w+)"', inspect.getsource(server))))


def metrics():
    for module in pkgutil.walk_packages([str(PACKAGE)], "gapless."):
        if re.search(r"\b(Meter|Series)\(", Path(_file(module)).read_text("utf-8")):
            import_module(module.name)
    found = [each for each in gc.get_objects() if type(each) in (Meter, Series)]
    return sorted({f"{each.name}{{{', '.join(each.labels)}}}" for each in found})


def _file(module):
    return module.module_finder.find_spec(module.name).origin


def _sources():
    return (file.read_text("utf-8") for file in PACKAGE.rglob("*.py"))


def _members(cls):
    internal = INTERNAL.get(cls.__name__, "").split()
    members = dict.fromkeys(inspect.get_annotations(cls)) | dict(inspect.getmembers(cls))
    for name, member in sorted(members.items()):
        if not name.startswith("_") and name not in internal:
            yield f"{cls.__name__}.{name}{_signature(member) if callable(member) else ''}"


def _signature(function):
    """Without annotations, which each version of Python prints in its own way."""
    bare = [
        each.replace(annotation=each.empty, default=_plain(each.default))
        for each in inspect.signature(function).parameters.values()
        if each.name != "self"
    ]
    return str(inspect.Signature(bare))


def _plain(default):
    return ... if inspect.isfunction(default) else default


if __name__ == "__main__":
    for part in (python, command_line, settings, environment, routes, metrics):
        print(f"# {part.__name__.replace('_', ' ')}", *part(), sep="\n")
