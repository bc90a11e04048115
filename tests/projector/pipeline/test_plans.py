"""What Spark plans for a log that is too large to run in a test."""

from gapless.tables.spark import frames, session

THRESHOLD = "spark.sql.autoBroadcastJoinThreshold"


def plan_of_a_join(spark, capsys):
    stored = frames.from_store(spark, "sqlite:///unread.db", "log", [(0, range(1, 10_000_001))])
    spark.range(10**9).withColumnRenamed("id", "position").join(stored, "position").explain()
    return capsys.readouterr().out


def test_ten_million_stored_events_are_not_gathered_in_memory_for_a_join(spark, capsys):
    assert "SortMergeJoin" in plan_of_a_join(spark, capsys)
    as_spark_comes = session.start({})
    as_spark_comes.conf.set(THRESHOLD, "10m")
    assert "BroadcastHashJoin" in plan_of_a_join(as_spark_comes, capsys)
