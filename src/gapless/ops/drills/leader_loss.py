"""A leader dies while its follower lags, and later records land on its successor."""

import logging
import time

from gapless.ops.drills.kit import topics
from gapless.ops.drills.kit.deployment import Deployment
from gapless.ops.drills.kit.hand_made import HandMade
from gapless.ops.drills.kit.record import AppendRecord
from gapless.ops.drills.kit.report import DrillReport, Fact
from gapless.ops.drills.kit.stage import Stage

_log = logging.getLogger(__name__)
_LEADER, _FOLLOWER, _BYSTANDER = 1, 2, 3
_WEAK = {"min.insync.replicas": "1", "unclean.leader.election.enable": "true"}
_BEFORE, _UNREPLICATED, _AFTER = 500, 200, 300


def run(stage: Stage) -> DrillReport:
    cluster, record = stage.cluster(3), AppendRecord()
    bootstrap = cluster.bootstrap
    bystander = bootstrap.split(",")[_BYSTANDER - 1]  # the one broker that always answers
    names = ["leader_loss_hand_made", "leader_loss"]
    for name in names:
        topics.create(bootstrap, name, [[_LEADER, _FOLLOWER]] * 2, _WEAK)
    hand_made = HandMade(bystander, names[0], {"acks": "all"})
    with Deployment(stage, names[1], {"bootstrap.servers": bootstrap}) as gapless:
        record.write(_BEFORE, hand_made.send, gapless.append)
        hand_made.consume()
        gapless.wait_applied(record)
        # A reader that had already seen the unreplicated records would not miss them.
        gapless.stop_projectors()
        topics.wait_in_sync(bystander, names, [_LEADER, _FOLLOWER])

        _log.info("Freezing the follower, and writing to the leader alone.")
        cluster.freeze(_FOLLOWER)
        topics.wait_in_sync(bystander, names, [_LEADER])
        record.write(_UNREPLICATED, hand_made.send, gapless.append)
        gapless.wait_relayed()
        before = topics.snapshot(bystander, names)

        _log.info("Killing the leader.")
        cluster.kill(_LEADER)
        cluster.thaw(_FOLLOWER)
        topics.wait_in_sync(bystander, names, [_FOLLOWER])
        elected = time.monotonic()
        gapless.start_projectors()
        record.write(_AFTER, hand_made.send, gapless.append)
        sides = gapless.sides(record, since=elected)
    hand_made.consume()
    leaders = {each.leader for name in names for each in topics.partitions(bootstrap, name)}
    takeover = f"Broker {_FOLLOWER} has taken over from broker {_LEADER}."
    return DrillReport(
        "With replication 2 and min ISR 1, the leader was killed while its follower was frozen.",
        len(record.acknowledged),
        [Fact(takeover, leaders == {_FOLLOWER}), *topics.losses(bootstrap, before)],
        [hand_made.side(record)],
        sides,
    )
