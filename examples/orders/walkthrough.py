"""Drives the shop end to end in a temporary copy, and checks every result.

python examples/orders/walkthrough.py [BOOTSTRAP_SERVERS]
"""

import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from uuid import uuid4

from fastapi.testclient import TestClient

GAPLESS = [sys.executable, "-m", "gapless"]
PATIENCE_SECONDS = 500


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder, "orders")
        shutil.copytree(Path(__file__).parent, root, ignore=shutil.ignore_patterns(".*", "__*"))
        if servers := sys.argv[1:]:
            with (root / "gapless.toml").open("a") as file:
                file.write(f'topic = "orders-{uuid4().hex[:8]}"\n')
                file.write(f'[kafka]\n"bootstrap.servers" = "{servers[0]}"\n')
        sys.path[0] = str(root)
        walk(root)
    print("All is as expected.")


def walk(root: Path) -> None:
    import service
    from events import OrderPlacedV1

    subprocess.run([*GAPLESS, "schema", "check"], cwd=root, check=True)
    service.orders.append("order-1", OrderPlacedV1(customer="ada", cents=1000))
    with service.project, TestClient(service.app) as http, pipeline(root) as process:

        def expect(table: str, columns: tuple[str, ...], rows: list[tuple[Any, ...]]) -> None:
            def read() -> list[tuple[Any, ...]]:
                return [tuple(r[c] for c in columns) for r in http.get(f"/tables/{table}").json()]

            until(lambda: table in service.project.models.names() and read() == rows, process)
            print(f"{table}: {rows}")

        expect("live_orders", ("id", "total", "currency"), [("order-1", "10.00", "EUR")])

        for number, total in enumerate(["20.00", "30.00", "45.50", "99.00"], 2):
            order = {"customer": "ada", "total": total}
            http.put(f"/orders/order-{number}", json=order).raise_for_status()
        for number in (1, 2, 3, 4, 4):  # the client sends its last request twice
            key = {"Idempotency-Key": f"pay-{number}"}
            assert http.post(f"/orders/order-{number}/pay", headers=key).json()["version"] == 2
        assert http.post("/orders/order-5/pay", headers=key).status_code == 422
        assert http.post("/orders/order-4/cancel").status_code == 409
        http.post("/orders/order-5/cancel").raise_for_status()

        expect("live_orders", ("id", "status"), [(f"order-{n}", "paid") for n in (1, 2, 3, 4)])
        expect("revenue", ("currency", "revenue", "orders"), [("EUR", "105.50", 4)])
        expect("moving_average", ("customer", "average"), [("ada", "31.83")])
        subprocess.run([*GAPLESS, "schema", "can-deploy"], cwd=root, check=True)


@contextmanager
def pipeline(root: Path) -> Iterator[subprocess.Popen[bytes]]:
    with subprocess.Popen([*GAPLESS, "run"], cwd=root) as process:
        try:
            yield process
        finally:
            process.terminate()


def until(condition: Callable[[], bool], process: subprocess.Popen[bytes]) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        assert process.poll() is None, "`gapless run` has ended"
        assert time.monotonic() < deadline, "a table never had the expected rows"
        time.sleep(0.2)


if __name__ == "__main__":
    main()
