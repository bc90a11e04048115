"""A store on three Cassandra nodes, of which one stops answering and keeps its connections."""

import json
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import psutil
import pytest

from gapless.core.events import Append, NewEvent
from gapless.store import open_store
from tests.cassandra_server import Cassandra, Node
from tests.projector.pipeline.rig import ROWS
from tests.servers import eventually

pytestmark = pytest.mark.extended
# A node gives up on a frozen peer well within the store's own timeout.
TIMEOUTS = {f"{kind}_request_timeout": "5s" for kind in ("read", "write")}


@pytest.fixture
def nodes(jvm, tmp_path_factory):
    with ExitStack() as stack:
        made = []
        for number in (1, 2, 3):
            ring = {"num_tokens": 1, "initial_token": str(number << 61), "auto_bootstrap": False}
            folder, seed = tmp_path_factory.mktemp("node"), made[0] if made else None
            made.append(node := Node(folder, f"127.0.0.{number}", seed, **ring, **TIMEOUTS))
            node.start()
            stack.callback(node.close)
            node.wait()
        with closing(Cassandra(f"{made[0].host}:{made[0].port}")) as first:
            eventually(lambda: len(first.cql("SELECT tokens FROM system.peers_v2")) == 2)
        yield made


@pytest.mark.usefixtures("spark")
def test_no_append_fails_or_is_lost_while_one_node_of_three_is_frozen(nodes, new_rig):
    addresses = ",".join(f"{node.host}:{node.port}" for node in nodes)
    url = f"cassandra://{addresses}/shop?replication=3"
    rig = new_rig(store=url).declare().define("amounts", ROWS)
    rig.fill(10)

    def write(store, stream):
        for amount in range(10):
            payload = json.dumps({"amount": amount}).encode()
            store.append(
                "log", [Append(stream, [NewEvent(f"{stream} {amount}", "Noted", payload)])]
            )
            rig.sent.append((stream, amount))

    # This timeout is too short to wait for the driver's heartbeat to drop the node.
    with closing(open_store(f"{url}&timeout=5")) as hasty:
        write(hasty, "before")
        frozen = psutil.Process(nodes[0].process.pid)
        frozen.send_signal(signal.SIGSTOP)
        eventually(lambda: frozen.status() == psutil.STATUS_STOPPED)
        for _ in nodes:  # requests go to each in turn
            assert sum(head.position for head in hasty.heads("log").values()) == 20
    with ThreadPoolExecutor() as threads:
        list(threads.map(write, [rig.project.store] * 3, "abc"))
    rig.reopen()  # a new connection, whose URL begins with the frozen node
    assert (rig.run(), rig.rows("amounts")) == ([], rig.expected_rows())

    frozen.send_signal(signal.SIGCONT)  # and it runs the requests that it was sent long ago
    write(rig.project.store, "after")
    assert (rig.run(), rig.rows("amounts")) == ([], rig.expected_rows())
    assert rig.cli("audit")[0] == 0
