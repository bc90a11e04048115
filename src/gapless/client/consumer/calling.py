"""Calls a handler, and runs to its end whatever the call leaves undone."""

import asyncio
import concurrent.futures
import inspect
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from contextvars import copy_context
from typing import Any, TypeAlias

from gapless.client.consumer import handler
from gapless.client.consumer.committed_offset import Held
from gapless.client.consumer.options import ConsumerOptions
from gapless.core.events import StoredEvent
from gapless.errors import Unavailable
from gapless.schema.event import Recorded

Item: TypeAlias = tuple[object, StoredEvent | None, int]
"""An event or a record. An event comes with its stored form, and its number as a part of that."""
_LOOP_CHECK_SECONDS = 0.5


class Caller:
    """Coroutines run on `loop`, or else on a loop of its own, on the calling thread."""

    def __init__(
        self,
        function: Callable[..., object],
        options: ConsumerOptions,
        loop: asyncio.AbstractEventLoop | None,
    ) -> None:
        self.function, self._wanted = function, handler.check(function, options)
        self._takes_lists, self._loop = options.batch is not None, loop
        self.is_bare = not (self._wanted or self._takes_lists)
        """Whether the handler takes nothing but one event or record."""
        self._runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)

    def close(self) -> None:
        self._runner.close()

    def __call__(self, items: Sequence[Item], transaction: object = None) -> None:
        own = {"transaction": transaction} if "transaction" in self._wanted else {}
        for some in [items] if self._takes_lists else ([item] for item in items):
            values = [value for value, _, _ in some]
            if "recorded" in self._wanted:
                recorded = [Recorded.of(stored, value, n) for value, stored, n in some if stored]
                own["recorded"] = recorded if self._takes_lists else recorded[0]
            self.finish(self.function(values if self._takes_lists else values[0], **own))

    def finish(self, result: object) -> None:
        """It goes by the call's result, since a decorator hides what kind of function it wraps."""
        while inspect.isawaitable(result):
            result = self._wait(result)
        if inspect.isgenerator(result) or inspect.isasyncgen(result):
            raise Held("The handler is a generator, so calling it has not run it. Remove `yield`.")

    def _wait(self, result: Awaitable[object]) -> object:
        async def awaited() -> object:
            return await result

        if refusal := self._refusal():
            if inspect.iscoroutine(result):
                result.close()
            raise refusal
        try:
            if self._loop:
                call = asyncio.run_coroutine_threadsafe(awaited(), self._loop)
                while not _ends_soon(call):  # a loop that is closed never ends its calls
                    if refusal := self._refusal():
                        raise refusal
                return call.result()
            return self._runner.run(awaited(), context=copy_context())
        except (asyncio.CancelledError, concurrent.futures.CancelledError):
            raise Unavailable("The handler was cancelled.") from None

    def _refusal(self) -> Exception | None:
        if running_loop():
            return Held(
                "`run` blocks the event loop that called it, so no handler can be awaited. Write "
                "`await asyncio.to_thread(consumer.run)`."
            )
        if self._loop and self._loop.is_closed():
            return Held("The handler's event loop is closed. Stop the consumer before its loop.")
        return None


def _ends_soon(call: concurrent.futures.Future[object]) -> bool:
    with suppress(TimeoutError):
        call.exception(_LOOP_CHECK_SECONDS)
    return call.done()


def running_loop() -> Any:
    with suppress(RuntimeError):
        return asyncio.get_running_loop()
    return None
