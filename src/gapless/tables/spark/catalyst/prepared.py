"""Plans a function of DataFrames once, and runs that plan on one Arrow table after another.

Planning takes most of a small batch's time. A plan's input is an RDD with one partition, whose
Arrow batches are replaced before each job. With one partition Spark needs no exchange, whose
result it would use again. A plan that has one all the same is made anew each time.
"""

from collections.abc import Callable, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import pyarrow as pa
from pyspark.serializers import NoOpSerializer
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.pandas.types import to_arrow_schema
from pyspark.sql.types import StructType
from pyspark.util import _load_from_socket

from gapless.tables.spark.catalyst.bridge import Java, java_class, jvm_class, seq, static

_ROWS_PER_BATCH = 50_000
_BYTES_AS_ARGUMENT = 100_000
_THRESHOLD = "spark.sql.execution.arrow.localRelationThreshold"


class Prepared:
    def __init__(
        self, spark: SparkSession, function: Callable[..., DataFrame], schemas: Sequence[StructType]
    ) -> None:
        spark.conf.set("spark.sql.maxSinglePartitionBytes", str(2**63 - 1))
        inputs = [from_arrow(spark, arrow_schema(each).empty_table(), each) for each in schemas]
        self._partitions = [
            each._jdf.logicalPlan().rdd().dependencies().head().rdd().partitions()[0]
            for each in inputs
        ]
        self._frame = function(*(each.coalesce(1) for each in inputs))
        self.schema = self._frame.schema.toNullable()
        self._arrow = arrow_schema(self.schema)
        plan = self._frame._jdf.queryExecution().executedPlan().treeString()
        is_reusable = "Exchange " not in plan and "Subquery " not in plan
        self._rdd = self._frame._jdf.toArrowBatchRdd() if is_reusable else None
        # Tasks read the session's settings from the properties of the thread that starts the job.
        session: Java = spark._jsparkSession
        self._context, self._settings = session.sparkContext(), jvm_class("java.util.Properties")()
        as_java = static("scala.jdk.javaapi.CollectionConverters", "asJava")
        self._settings.putAll(as_java(session.conf().getAll()))

    def __call__(self, *tables: pa.Table) -> pa.Table:
        for partition, table in zip(self._partitions, tables, strict=True):
            getattr(partition, "values_$eq")(_batches(table))
        try:
            if self._rdd is None:
                return self._frame.select("*").toArrow().cast(self._arrow)
            with _load_from_socket(self._collect(), NoOpSerializer()) as messages:
                batches = [pa.ipc.read_record_batch(each, self._arrow) for each in messages]
            return pa.Table.from_batches(batches, self._arrow)
        finally:
            for partition, table in zip(self._partitions, tables, strict=True):
                if table.nbytes > _BYTES_AS_ARGUMENT:  # an idle plan must not hold much memory
                    getattr(partition, "values_$eq")(seq([]))

    def _collect(self) -> Java:
        before = self._context.getLocalProperties()
        self._context.setLocalProperties(self._settings)
        try:
            return static("org.apache.spark.api.python.PythonRDD", "collectAndServe")(self._rdd)
        finally:
            self._context.setLocalProperties(before)


def arrow_schema(schema: StructType) -> pa.Schema:
    return to_arrow_schema(schema.toNullable(), timezone="UTC")


def from_arrow(spark: SparkSession, table: pa.Table, schema: StructType) -> DataFrame:
    """A DataFrame with exactly this schema, whose rows the optimizer cannot see."""
    before = spark.conf.get(_THRESHOLD) or ""
    spark.conf.set(_THRESHOLD, "0")
    try:
        rows, kind = _batches(table).iterator(), schema.toNullable().json()
        utilities = java_class("sql.api.python.PythonSQLUtils")
        return DataFrame(utilities.toDataFrame(rows, kind, spark._jsparkSession), spark)
    finally:
        spark.conf.set(_THRESHOLD, before)


def _batches(table: pa.Table) -> Java:
    """The table as at least one serialized Arrow batch."""
    if table.nbytes <= _BYTES_AS_ARGUMENT:
        columns = [column.combine_chunks() for column in table.columns]
        batch = pa.RecordBatch.from_arrays(columns, schema=table.schema)
        return seq([batch.serialize().to_pybytes()])
    with TemporaryDirectory(prefix="gapless-") as folder:  # Py4J would send it as text
        file = str(Path(folder, "rows.arrows"))
        with pa.ipc.new_stream(file, table.schema) as writer:
            writer.write_table(table, _ROWS_PER_BATCH)
        return java_class("sql.api.python.PythonSQLUtils").readArrowStreamFromFile(file).toVector()
