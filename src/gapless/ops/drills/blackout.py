"""All brokers lose power, and with it a tail that the readers had applied."""

import logging
import time

from gapless.ops.drills.kit import power, topics
from gapless.ops.drills.kit.deployment import Deployment
from gapless.ops.drills.kit.hand_made import HandMade
from gapless.ops.drills.kit.record import AppendRecord
from gapless.ops.drills.kit.report import DrillReport, Fact
from gapless.ops.drills.kit.stage import Stage

_log = logging.getLogger(__name__)
_FLUSHED, _UNFLUSHED, _AFTER = 2000, 200, 60
_BATCH = 500


def run(stage: Stage) -> DrillReport:
    cluster, record = stage.cluster(3), AppendRecord()
    bootstrap, names = cluster.bootstrap, ["blackout_hand_made", "blackout"]
    topics.create(bootstrap, names[0], [cluster.brokers] * 2, {"min.insync.replicas": "2"})
    hand_made = HandMade(bootstrap, names[0], {"enable.idempotence": True})
    kafka = {"bootstrap.servers": bootstrap}
    with Deployment(stage, names[1], kafka, batch_events=_BATCH) as gapless:
        record.write(_FLUSHED, hand_made.send, gapless.append)
        gapless.wait_applied(record)
        flushed = {name: topics.ends(topics.read(bootstrap, name)) for name in names}
        record.write(_UNFLUSHED, hand_made.send, gapless.append)
        hand_made.consume()
        gapless.wait_applied(record)
        before = topics.snapshot(bootstrap, names)

        _log.info("Cutting the power. The relay and the projectors stay up.")
        power.blackout(cluster, flushed)
        restored = time.monotonic()
        record.write(_AFTER, hand_made.send, gapless.append)
        sides = gapless.sides(record, since=restored, reread_limit=2 * _UNFLUSHED + _BATCH)
    ends = topics.ends(topics.read(bootstrap, hand_made.topic))
    is_past = all(offset > ends[partition] for partition, offset in hand_made.offsets.items())
    hand_made.consume()
    past_end = Fact("The hand-made consumer's saved offsets are past the end.", is_past)
    return DrillReport(
        "All three brokers were killed, and every replica's segment file was truncated.",
        len(record.acknowledged),
        [*topics.losses(bootstrap, before), past_end],
        [hand_made.side(record)],
        sides,
    )
