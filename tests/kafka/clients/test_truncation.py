"""The one check of a reader's checkpoints against a topic, without a broker."""

import pytest
from confluent_kafka import Message

from gapless.client import topics
from gapless.kafka import foreign_topic, record_format
from gapless.kafka.truncation import Checkpoint, OffsetHistory, TopicLayout, check

HISTORY = OffsetHistory("id", (Checkpoint(2, 22, 3), Checkpoint(5, 55, 6), Checkpoint(9, 99, 10)))


@pytest.mark.parametrize(
    ("kept", "at_5", "at_9", "circumstances", "kind", "resume"),
    [
        (range(20), 55, 99, "", "intact", 10),
        (range(20), 55, 99, "recreated", "recreated", 0),
        (range(10, 20), 0, 0, "", "intact", 10),
        (range(11, 20), 0, 0, "", "expired", 10),
        (range(9), 55, 0, "compacted", "truncated", 6),
        (range(20), 55, 98, "compacted", "truncated", 6),
        (range(20), 54, 98, "", "truncated", 3),
        (range(20), 55, 0, "", "truncated", 6),
        (range(20), 55, 0, "compacted", "intact", 10),
        (range(20), 0, 98, "compacted", "truncated", 3),
        (range(20), 55, 0, "compacted, seen", "truncated", 6),
        (range(10, 20), 0, 0, "seen", "truncated", 10),
        (range(20), 55, 99, "seen", "intact", 10),
    ],
)
def test_damage_is_named_with_the_newest_checkpoint_that_survives(
    kept, at_5, at_9, circumstances, kind, resume
):
    id = "other" if "recreated" in circumstances else "id"
    layout = TopicLayout("t", id, {0: kept}, "compacted" in circumstances)
    hashes = {(0, 2): 22, (0, 5): at_5, (0, 9): at_9}
    found = check(layout, 0, HISTORY, hashes, was_truncated="seen" in circumstances)
    assert (found.kind, found.history.topic_id, found.history.last.resume) == (kind, id, resume)


def test_record_hashes_are_those_that_the_first_release_stored():
    record = Message(key=b"k", value=b"v", headers=[("h", b"x")], timestamp=(1, 5))
    hashes = [module.record_hash(record) for module in (record_format, foreign_topic, topics)]
    assert hashes == [3033667641843354483, 3512550237659880319, 6292877301507477587]
