from gapless.core.events import NewEvent, partition_of


def event(id, payload=b"{}", **fields):
    return NewEvent(str(id), "Noted", payload, **fields)


def everything(store, log):
    heads = store.heads(log)
    return [each for p, head in heads.items() for each in store.read(log, p, 0, head.position)]


def stream_in(partition, partitions=3):
    return next(f"s{n}" for n in range(100) if partition_of(f"s{n}", partitions) == partition)
