"""The public name of `gapless.kafka.local.cluster.Cluster`."""

from gapless.kafka.local.cluster import Cluster

__all__ = ["Cluster"]
