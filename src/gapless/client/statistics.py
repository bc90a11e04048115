"""librdkafka's statistics as metrics, in seconds and bytes."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from gapless.core.telemetry import meter
from gapless.core.telemetry.probes import Measurement, Series

_INTERVAL = "statistics.interval.ms"
_CLIENT = ("client", "type")
_OF_CLIENT = {
    "txmsgs": ("sent_records_total", "Records sent to brokers, retries included."),
    "rxmsgs": ("received_records_total", "Records fetched from brokers."),
    "tx_bytes": ("sent_bytes_total", "Bytes sent to brokers."),
    "rx_bytes": ("received_bytes_total", "Bytes received from brokers."),
    "msg_cnt": ("queued_records", "Records in a producer's buffer."),
    "msg_size": ("queued_bytes", "Bytes in a producer's buffer."),
}
_OF_BROKER = {
    "txretries": ("retries_total", "Requests that were sent again."),
    "req_timeouts": ("timeouts_total", "Requests that timed out."),
    "disconnects": ("disconnects_total", "Connections that were lost."),
}


def _series(names: Mapping[str, tuple[str, str]], *labels: str) -> dict[str, Series]:
    return {
        field: Series(f"gapless_kafka_client_{name}", help, *labels)
        for field, (name, help) in names.items()
    }


_BY_CLIENT, _BY_BROKER = _series(_OF_CLIENT, *_CLIENT), _series(_OF_BROKER, *_CLIENT, "broker")
_CONNECTIONS = Series("gapless_kafka_client_connections", "Connections that are up.", *_CLIENT)
_ROUND_TRIP = Series(
    "gapless_kafka_client_round_trip_p99_seconds",
    "The 99th percentile of requests in the last interval; a fetch includes its wait.",
    *_CLIENT,
    "broker",
)


class Statistics:
    """Keeps a client's latest report as text, so that only a scrape pays for reading it."""

    def __init__(self, kafka: Mapping[str, Any]) -> None:
        self._theirs = kafka.get("stats_cb")
        self._text = ""
        ours = {_INTERVAL: kafka.get(_INTERVAL, "5000"), "stats_cb": self._keep}
        self.properties = ours if meter.is_on() else {}
        """What makes a client report here. A callback of the user's own still gets each report."""

    def readings(self) -> Iterator[Measurement]:
        if not self._text:
            return
        report = json.loads(self._text)
        client = (report["name"], report["type"])  # the name is numbered within the process
        brokers = [each for each in report["brokers"].values() if each["nodeid"] >= 0]
        brokers = [each for each in brokers if each["source"] != "logical"]
        yield from (series(report[field], *client) for field, series in _BY_CLIENT.items())
        yield _CONNECTIONS(sum(each["state"] == "UP" for each in brokers), *client)
        for broker in brokers:
            labels = (*client, str(broker["nodeid"]))
            yield from (series(broker[field], *labels) for field, series in _BY_BROKER.items())
            if broker["rtt"]["cnt"]:
                yield _ROUND_TRIP(broker["rtt"]["p99"] / 1e6, *labels)

    def _keep(self, text: str) -> None:
        self._text = text
        if self._theirs:
            self._theirs(text)
