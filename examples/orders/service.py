"""The HTTP face of the shop. Run it with `uvicorn service:app`, beside `gapless run`."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from decimal import Decimal
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

import commands
from fastapi import FastAPI, Header, HTTPException
from pydantic import BaseModel, Field

import gapless
from gapless.errors import IdReused

project = gapless.open(Path(__file__).parent)
orders = project.log("orders")
app = FastAPI()

Key = Annotated[str | None, Header(alias="Idempotency-Key", max_length=200)]


class NewOrder(BaseModel):
    customer: str = Field(pattern=r"^[\w .@-]{1,100}$")
    total: Decimal = Field(gt=0, max_digits=12, decimal_places=2)
    currency: str = Field("EUR", pattern="^[A-Z]{3}$")


async def execute(id: str, decide: Callable[..., gapless.Event], key: str | None) -> dict[str, Any]:
    try:
        receipt = await asyncio.to_thread(orders.execute, id, commands.evolve, decide, id=key)
    except commands.Refused as refusal:
        raise HTTPException(409, str(refusal)) from None
    except IdReused:
        raise HTTPException(422, "That Idempotency-Key was used for another order.") from None
    with suppress(TimeoutError):  # the order is safe, and the table will follow
        await asyncio.to_thread(project.wait_for, receipt, "live_orders", timeout=5)
        return {"version": receipt.version, "visible": True}
    return {"version": receipt.version, "visible": False}


@app.put("/orders/{id}")
async def place(id: str, order: NewOrder, key: Key = None) -> dict[str, Any]:
    return await execute(id, partial(commands.place, **order.model_dump()), key and f"place {key}")


@app.post("/orders/{id}/pay")
async def pay(id: str, key: Key = None) -> dict[str, Any]:
    return await execute(id, commands.pay, key and f"pay {key}")


@app.post("/orders/{id}/cancel")
async def cancel(id: str, key: Key = None) -> dict[str, Any]:
    return await execute(id, commands.cancel, key and f"cancel {key}")


@app.get("/tables/{name}")
def table(name: Literal["live_orders", "revenue", "moving_average"]) -> list[dict[str, Any]]:
    return project.query(f"SELECT * FROM {name} ORDER BY 1")
