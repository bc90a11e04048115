"""A function that is called for each event of a log, or each record of a foreign topic."""

import asyncio
import logging
import signal
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any, Protocol

from msgspec import Struct

from gapless.client.consumer import handler, member
from gapless.client.consumer.calling import Caller, running_loop
from gapless.client.consumer.options import ConsumerOptions, OnErasure
from gapless.client.consumer.partition_state import PartitionState
from gapless.client.consumer.policy import Breaker, Retry
from gapless.client.consumer.probe import ConsumerProbe
from gapless.client.consumer.session import ConsumerSession
from gapless.client.topics import Kafka, properties_of
from gapless.core.backoff import Backoff
from gapless.core.forks import PerProcess, this_process
from gapless.core.settings.section import Start
from gapless.core.telemetry import probes
from gapless.errors import GaplessError, InvalidInput, Unavailable, did_you_mean
from gapless.tables.context import ProjectContext

_log = logging.getLogger(__name__)


class Status(Struct, frozen=True):
    partitions: dict[tuple[str, int], str | None] = {}
    """This member's partitions, by topic and number, each with the reason if it is stalled."""
    paused: frozenset[str] = frozenset()
    breaker_is_open: bool = False
    waiting: int = 0
    """Records in the retry topic."""
    dead_letters: int = 0
    too_old: int = 0


class _Run:
    """A consumer's state in one process. A forked child is no part of its parent's run."""

    def __init__(self) -> None:
        self.session: ConsumerSession | None = None
        self.pausing, self.running = threading.RLock(), threading.Lock()
        self.stopping = threading.Event()
        self.loop: asyncio.AbstractEventLoop | None = None

    def partitions(self, names: frozenset[str] | None = None) -> list[PartitionState]:
        return self.session.partitions(names) if self.session else []


class Consumer:
    """`run` calls the handler, on the calling thread. The other methods are for any thread."""

    def __init__(self, function: Callable[..., object], options: ConsumerOptions) -> None:
        handler.check(function, options)
        self._function, self._options = function, options
        self._paused: frozenset[str] = frozenset()
        self._run = PerProcess(_Run)

    def __call__(self, *arguments: object, **named: object) -> object:
        """Call the handler directly, as a unit test does."""
        return self._function(*arguments, **named)

    def run(
        self,
        kafka: "Kafka | None" = None,
        *,
        once: bool = False,
        loop: asyncio.AbstractEventLoop | None = None,
    ) -> None:
        """Consume until `stop`, SIGTERM or Ctrl-C; with `once`, until caught up.

        Without `kafka`, it uses the project in the current folder. An `async def` handler runs on
        `loop`, which another thread must be running, or else on a loop of the consumer's own.
        """
        run = self._run.get()
        if not run.running.acquire(blocking=False):
            raise GaplessError("This consumer is running already. Make another for another thread.")
        try:
            with _Resources() as resources:
                enter = resources.enter_context
                source = enter(ProjectContext(Path.cwd())) if kafka is None else kafka
                enter(_on_sigterm(self.stop))
                probe = ConsumerProbe(self._options.group, lambda: self._paused)
                enter(probes.attached(probe))
                run.loop, caller = loop, Caller(self._function, self._options, loop)
                if session := self._start(enter(closing(caller)), source, resources, once):
                    run.session = probe.session = session
                    while not run.stopping.is_set() and not (once and session.is_done()):
                        session.poll(self._blocked)
        finally:
            run.stopping.clear()
            run.running.release()

    def stop(self) -> None:
        """Have `run` finish the current record, commit, leave the group and return."""
        run = self._run.get()
        run.stopping.set()
        for state in run.partitions():
            state.is_interrupted = True

    def pause(self, *names: str) -> None:
        """Pause these logs or topics, or all. Once this returns, none of their records is being
        handled or will be, whatever rebalances follow. A handler may call it too."""
        chosen = self._known(names)
        with self._run.get().pausing:
            self._paused |= chosen
        # Waiting on the handlers' own loop would keep the current one from finishing.
        is_on_loop = (loop := self._run.get().loop) and loop is running_loop()
        for state in self._run.get().partitions(chosen):
            state.interrupt(0 if is_on_loop else -1)

    def resume(self, *names: str) -> None:
        with self._run.get().pausing:
            self._paused -= self._known(names)

    def status(self) -> Status:
        if not (session := self._run.get().session):
            return Status(paused=self._paused)
        states = session.partitions()
        return Status(
            {(state.topic, state.partition): state.trouble for state in states},
            self._paused | session.paused_by_group,
            session.worker.circuit.is_open,
            sum(len(state.to_commit.waiting) for state in states if state.to_commit),
            session.worker.counts.dead_letters,
            session.worker.counts.too_old,
        )

    def _blocked(self) -> frozenset[str]:
        return frozenset(self._options.names) if self._run.get().stopping.is_set() else self._paused

    def _known(self, names: Sequence[str]) -> frozenset[str]:
        for name in set(names) - set(self._options.names):
            raise InvalidInput(
                f"This consumer does not read {name!r}. {did_you_mean(name, self._options.names)}"
            )
        return frozenset(names or self._options.names)

    def _start(
        self, caller: Caller, source: Kafka, resources: ExitStack, once: bool
    ) -> ConsumerSession | None:
        project = None if isinstance(source, Mapping) else source
        kafka, failures = properties_of(source), 0
        member.check(kafka)
        while not self._run.get().stopping.is_set():
            try:
                with ExitStack() as attempt:
                    session = ConsumerSession(caller, self._options, kafka, project, attempt)
                    resources.push(attempt.pop_all())
                    return session
            except Unavailable as error:
                if once:
                    raise
                failures += 1
                _log.warning("Waiting to start: %s", error)
                self._run.get().stopping.wait(Backoff(first=0.5).delay(failures))
        return None


class _Decorator(Protocol):
    def __call__(self, function: Callable[..., object], /) -> Consumer: ...


def consumer(
    *logs: str,
    topics: Sequence[str] = (),
    group: str,
    retry: Retry = Retry(),  # noqa: B008
    breaker: Breaker = Breaker(),  # noqa: B008
    database: str | None = None,
    max_age: float | None = None,
    start: Start = "beginning",
    unsafe_accept_loss: bool = False,
    batch: int | None = None,
    on_erasure: OnErasure | None = None,
) -> _Decorator:
    """Make a function a consumer of logs, or else of foreign `topics`.

    With a `database` URL, the handler's `transaction` commits together with the group's cursor.
    `max_age` is in seconds. With `batch`, the handler takes lists from up to so many records.
    `on_erasure(stream, id, fields)` is called when an event that the group has passed is erased.
    """
    foreign = (topics,) if isinstance(topics, str) else tuple(topics)
    options = ConsumerOptions(
        *(logs, foreign, group, retry, breaker, database),
        *(max_age, start, unsafe_accept_loss, batch, on_erasure),
    )
    return lambda function: Consumer(function, options)


class _Resources(ExitStack):
    """An exit stack that closes nothing in a forked child, which may leave through `sys.exit`."""

    def __init__(self) -> None:
        super().__init__()
        self._process = this_process()

    def __exit__(self, *raised: Any) -> bool | None:
        return self._process == this_process() and super().__exit__(*raised)


@contextmanager
def _on_sigterm(stop: Callable[[], None]) -> Iterator[None]:
    """Stop on SIGTERM, unless the program has its own signal handler."""
    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or signal.getsignal(signal.SIGTERM) != signal.SIG_DFL:
        yield
        return
    process = this_process()

    def handle(*_: object) -> None:
        if process == this_process():
            stop()
        else:  # a child that a handler forked, which `multiprocessing` ends this way
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            signal.raise_signal(signal.SIGTERM)

    signal.signal(signal.SIGTERM, handle)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
