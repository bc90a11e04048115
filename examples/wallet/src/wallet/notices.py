"""Tells owners of the money that they receive. Run it with `python -m wallet.notices`."""

import asyncio
from collections.abc import Awaitable, Callable

import gapless
from wallet.events import Credited


def notifier(send: Callable[[list[str]], Awaitable[None]], group: str) -> gapless.Consumer:
    @gapless.consumer("accounts", group=group, batch=100)
    async def notify(events: list[Credited], recorded: list[gapless.Recorded[Credited]]) -> None:
        await send([f"{each.id}: {each.stream} got {each.event.amount:.2f}" for each in recorded])

    return notify


async def show(lines: list[str]) -> None:
    await asyncio.to_thread(print, "\n".join(lines))


if __name__ == "__main__":
    notifier(show, "notices").run()
