"""Free ports on loopback."""

import random
import socket
from itertools import islice

HOST = "127.0.0.1"

# Below the range that outgoing connections draw from, so a stopped server finds its port again.
_RANGE = range(20000, 32000)


def is_free(port: int) -> bool:
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)  # as servers do
        try:
            probe.bind((HOST, port))
        except OSError:
            return False
    return True


def pick(count: int) -> list[int]:
    # Not the global generator: processes that seed it alike would pick alike.
    candidates = random.Random().sample(_RANGE, len(_RANGE))
    return list(islice(filter(is_free, candidates), count))
