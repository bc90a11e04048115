"""Keeps a forked child off its parent's connections to the JVM. It makes its own, to that JVM."""

import os
import threading

from py4j.clientserver import ClientServerConnection
from py4j.finalizer import ThreadSafeFinalizer
from py4j.java_gateway import quiet_close
from pyspark import SparkContext

from gapless.core.forks import abandon


def install() -> None:
    ClientServerConnection.__del__ = _close_this_copy
    os.register_at_fork(after_in_child=_forget_connections)


def _close_this_copy(connection: ClientServerConnection) -> None:
    """Closes a connection. Py4J's own destructor shuts the socket down for the parent too.

    A child destroys the connections of the parent's other threads before any hook can run.
    """
    quiet_close(connection.stream)
    quiet_close(connection.socket)


def _forget_connections() -> None:
    SparkContext._lock, ThreadSafeFinalizer.lock = threading.RLock(), threading.RLock()
    if gateway := SparkContext._gateway:
        if process := getattr(gateway, "proc", None):
            abandon(process)
            process.stdin.close()  # the JVM ends when this pipe does, as after a kill of its owner
            gateway.proc = None
        client = gateway._gateway_client
        client.deque.clear()
        client.thread_connection = threading.local()
