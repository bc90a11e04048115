"""A producer without idempotence retries a batch behind a later one."""

import logging
import time

from gapless.kafka.properties import UNSAFE
from gapless.ops.drills.kit import topics
from gapless.ops.drills.kit.deployment import Deployment
from gapless.ops.drills.kit.hand_made import HandMade, events_of
from gapless.ops.drills.kit.proxy import Proxy
from gapless.ops.drills.kit.record import STREAMS, AppendRecord, overtaken
from gapless.ops.drills.kit.report import DrillReport, Fact
from gapless.ops.drills.kit.stage import Stage

_log = logging.getLogger(__name__)
_BATCH = 100
_PRODUCER = {"enable.idempotence": "false", "batch.num.messages": _BATCH}


def run(stage: Stage) -> DrillReport:
    broker, record = stage.cluster().bootstrap, AppendRecord()
    names = ["reorder_hand_made", "reorder"]
    topics.create(broker, names[0], [[1]], {})
    with Proxy(broker) as proxy:
        hand_made = HandMade(proxy.bootstrap, names[0], _PRODUCER)
        kafka = _PRODUCER | {"bootstrap.servers": proxy.bootstrap, UNSAFE: ["enable.idempotence"]}
        # The projector's batches are as small as the producer's, so no commit hides the disorder.
        with Deployment(stage, names[1], kafka, partitions=1, batch_events=_BATCH) as gapless:
            record.write(_BATCH, hand_made.send, gapless.append)
            gapless.wait_applied(record)

            _log.info("Losing one request of each producer.")
            # A busy producer sends small requests. With one stream, any two that swap do damage.
            events = record.draft(3 * _BATCH, STREAMS[:1])
            for send in (hand_made.send, gapless.append):
                proxy.arm()
                send(events)
            record.acknowledged.update(events)
            sides = gapless.sides(record, since=time.monotonic())
        hand_made.consume()
    return DrillReport(
        "A produce request was lost, the next got through, and the producer sent the first again.",
        len(record.acknowledged),
        [_disorder(broker, name) for name in names],
        [hand_made.side(record)],
        sides,
    )


def _disorder(broker: str, topic: str) -> Fact:
    first_copies = dict.fromkeys(events_of(topics.read(broker, topic)))
    count = overtaken(first_copies)
    return Fact(f"{count:,} records in {topic} are behind a later one of their stream.", count > 0)
