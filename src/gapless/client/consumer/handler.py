"""The user's function, and what it is called with."""

import inspect
import logging
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, get_args, get_origin

from gapless.client.consumer.committed_offset import Held
from gapless.client.consumer.options import ConsumerOptions
from gapless.core.events import StoredEvent
from gapless.core.lease import holders
from gapless.errors import GaplessError, InvalidInput, Rejected
from gapless.schema import catalog
from gapless.schema.event import Event, Version
from gapless.store import identity, readers
from gapless.store.relay.progress import ProgressStore

if TYPE_CHECKING:
    from gapless.tables.context import ProjectContext

_log = logging.getLogger(__name__)


def check(function: Callable[..., object], options: ConsumerOptions) -> frozenset[str]:
    """Check a handler's signature, and return the parameters that it takes after its first."""
    name = getattr(function, "__name__", "The handler")
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise InvalidInput(f"Calling {name} would not run it. Remove its `yield`.")
    parameters = list(inspect.signature(function).parameters.values())
    offered = {"recorded": bool(options.logs), "transaction": bool(options.database)}
    named = [p for p in parameters[1:] if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    wanted = {p.name for p in named if p.default is p.empty or offered.get(p.name)}
    if not parameters or not all(offered.get(each) for each in wanted):
        raise InvalidInput(
            f"{name} must take the event or record first. It may also take `recorded`, on a log, "
            "and `transaction`, where the consumer has a `database`."
        )
    return frozenset(wanted)


class LogReader:
    """Decodes the events of one log that a handler's annotation asks for."""

    def __init__(
        self,
        function: Callable[..., object],
        log: str,
        project: "ProjectContext | None",
        takes_lists: bool,
    ) -> None:
        self.log, self._project, annotation = log, project, _annotation(function)
        if get_origin(annotation) in (list, Sequence, Collection, Iterable):
            if not takes_lists:
                raise InvalidInput("The handler takes a list. Give its consumer batch=100.")
            [annotation] = get_args(annotation) or [Any]
        elif takes_lists and annotation not in (Any, object, list):
            raise InvalidInput("With `batch`, the handler takes a list. Annotate it as list[...].")
        elif takes_lists:
            annotation = Any
        classes = [
            cls
            for cls in get_args(annotation) or (annotation,)
            if isinstance(cls, type) and issubclass(cls, Event) and cls.__declared__
        ]
        own = [cls for cls in classes if cls.__declared__ and cls.__declared__.log == log]
        if own and len(own) < len(classes):  # a union over several logs
            annotation = own[0]
            for cls in own[1:]:
                annotation |= cls
        self._catalog = catalog.reader(project.root, log) if project else catalog.around(log, own)
        if classes and not self._catalog.kinds:
            raise InvalidInput(
                f"The handler takes {classes[0].__name__}, but the log {log!r} has no event "
                "classes. Check its name, or declare them in events.py."
            )
        self._types = self._catalog.types_of(annotation)
        """The event types that the handler takes, or None for all."""
        self._sources = self._catalog.sources(self._types)

    def identity(self) -> str:
        """The log's identity, or empty without a store."""
        if not (self._project and self._project.has_store):
            return ""
        return identity.load(self._project.store.notes, self.log).id

    def announce(self, project: "ProjectContext", group: str) -> None:
        """Tell the store which versions this group reads, for `gapless schema can-deploy`."""
        reads = self._catalog.reads(self._types)
        readers.record(project.store, self.log, f"consumer {group}", reads)

    def warn_if_not_relayed(self, project: "ProjectContext") -> None:
        """Warn if events wait in the store with no relay, as the consumer would look caught up."""
        with suppress(GaplessError):  # the log may be new, or its heads not granted
            store = project.store
            progress_store = ProgressStore(store, self.log)
            verified = progress_store.load().verified
            is_behind = any(h.position > verified[p] for p, h in store.heads(self.log).items())
            if is_behind and not holders(store.notes, progress_store.job):
                _log.warning("Events of %s wait for a relay. Run `gapless run`.", self.log)

    def decode(self, stored: StoredEvent) -> catalog.Parts:
        """What the handler gets of a stored event: mostly one event, or nothing."""
        if self._sources is not None and stored.type not in self._sources:
            return []
        try:
            return self._catalog.decode(stored, self._types)
        except Rejected as error:
            version = Version.parse(stored.schema_version)
            kinds = self._catalog.kinds
            if kinds and version and (stored.type, version.major) not in kinds:
                raise Held(str(error)) from None  # the reader is at fault, and not the event
            raise


def _annotation(function: Callable[..., object]) -> Any:
    """The first parameter's annotation. The others may name what only type checkers import."""
    first = next(iter(inspect.signature(function).parameters.values()))
    if not isinstance(first.annotation, str):
        return Any if first.annotation is first.empty else first.annotation
    try:
        return eval(first.annotation, getattr(inspect.unwrap(function), "__globals__", {}))
    except NameError as error:
        raise InvalidInput(
            f"The handler's annotation cannot be read: {error}. Import it at the module's top."
        ) from None
