"""Runs both passes over many files as Spark jobs, whose results reach the driver in file order."""

from collections.abc import Generator, Iterator, Sequence
from functools import partial
from operator import itemgetter
from typing import Any

import msgspec
from pyspark import SparkContext, StorageLevel

from gapless.connectors.importer import tasks
from gapless.connectors.importer.drafts import Draft
from gapless.connectors.importer.options import ImportOptions
from gapless.connectors.importer.passes import ImportPlan
from gapless.connectors.importer.tasks import File, Surveyed
from gapless.errors import InvalidInput

_TASKS_PER_CORE = 4
_BATCHES_AT_ONCE = 4
"""How many batches the driver holds. With their size, that bounds its memory."""


def surveyed(
    spark: SparkContext, options: ImportOptions, files: Sequence[File]
) -> Iterator[tuple[File, Surveyed]]:
    """Yields each file's profile, or raises the error of the first file that has one."""
    results = _spread(spark, files).map(partial(tasks.survey, options)).collect()
    for file, result in zip(files, results, strict=True):
        if isinstance(result, InvalidInput):
            raise result
        yield file, result


def drafted(
    spark: SparkContext, plan: ImportPlan, files: Sequence[tuple[File, int]]
) -> Generator[list[Draft], None, None]:
    """Yields batches in order. They wait on executors' disks, shuffled into small partitions."""
    batches = _spread(spark, files).flatMap(partial(tasks.draft, plan))
    batches.persist(StorageLevel.DISK_ONLY)
    try:
        listed = batches.mapValues(_error).collect()
        if error := next(filter(None, map(itemgetter(1), listed)), None):
            raise error
        piece_of = {key: n // _BATCHES_AT_ONCE for n, (key, _) in enumerate(listed)}
        pieces = batches.partitionBy(max(piece_of.values(), default=0) + 1, piece_of.__getitem__)
        for piece in pieces.glom().toLocalIterator(prefetchPartitions=True):
            for _, batch in sorted(piece, key=itemgetter(0)):
                if isinstance(batch, InvalidInput):  # an executor was lost, and read a file anew
                    raise batch
                yield msgspec.msgpack.decode(batch, type=list[Draft])
    finally:
        batches.unpersist()


def _spread(spark: SparkContext, items: Sequence[Any]) -> Any:
    most = spark.defaultParallelism * _TASKS_PER_CORE
    return spark.parallelize(items, max(1, min(len(items), most)))


def _error(batch: bytes | InvalidInput) -> InvalidInput | None:
    return batch if isinstance(batch, InvalidInput) else None
