"""Random changes to logs of few values, so that rows collide, and Spark's answer over them."""

from decimal import Decimal

from gapless.schema.types import ArrayType, DecimalType, Scalar
from gapless.tables.changes import storable
from tests.tables.operators.kit import as_lists

COLUMNS = {
    "k": Scalar.BIGINT,
    "n": Scalar.BIGINT,
    "s": Scalar.STRING,
    "p": DecimalType(9, 2),
    "f": Scalar.DOUBLE,
    "tags": ArrayType(Scalar.STRING),
}


def random_payload(rng):
    def maybe(*values):
        return rng.choice([None, *values])

    values = [maybe(0, 1, 2), maybe(-1, 0, 1, 2, 2), maybe("", "x", 'é"\\')]
    values += [maybe(Decimal("1.50"), Decimal("-0.07"), Decimal("0.00"))]
    values += [maybe(0.0, 0.1, -2.5, 1e300, float("inf")), maybe([], ["u"], ["u", None, "v"])]
    return dict(zip(COLUMNS, values, strict=True))


def random_changes(rng, logs, sizes=(0, 1, 8, 8)):
    """Inserts, updates and deletes, also of rows that do not exist, and now and then of all."""
    batch = {}
    for log in logs.events:
        streams = [str(rng.randrange(7)) for _ in range(rng.choice(sizes))]
        changes = [(s, random_payload(rng) if rng.random() < 0.75 else None) for s in streams]
        if rng.random() < 0.1:
            changes = [(each["_stream"], None) for each in logs.latest(log)]
        batch[log] = [logs.add(log, *change) for change in changes]
    return batch


def verbatim(logs, query):
    """Spark's answer to the text itself, over latest rows that the test has worked out."""
    for log in logs.events:
        logs.frame(log).createOrReplaceTempView(log)
        logs.frame(log, logs.latest(log)).createOrReplaceTempView(f"latest_{log}")
        query = query.replace(f"latest.{log}", f"latest_{log} {log}")
    return as_lists(storable(logs.spark.sql(query)).toArrow())
