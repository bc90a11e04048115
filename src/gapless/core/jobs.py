"""The names under which each job's lease, reports and heals are stored. They must not change."""


def relay(log: str) -> str:
    return f"relay {log}"


def projection(name: str) -> str:
    return f"projection {name}"


def source(name: str) -> str:
    """An ingested topic and a captured table report under it too, and have other leases."""
    return f"source {name}"


def ingest(topic: str) -> str:
    return f"ingest {topic}"


def capture(slot_address: str) -> str:
    return f"capture {slot_address}"


def sink(name: str) -> str:
    return f"sink {name}"
