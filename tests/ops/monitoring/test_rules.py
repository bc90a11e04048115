"""Each alert fires on its trouble and stays quiet on what only looks like it, by promtool."""

import json
import re

from tests.ops.monitoring.kit import ALERTS, REPOSITORY, RULES, promtool

ON, OFF, BLIP, RISE = "1x30", "0x30", "0x18 1 1 0x9", "0x15 1x14"
"""A sample a minute. The alerts are looked at after 20."""
_STATE = 'gapless_projection_state{projection="p",state="%s"}'
_LAG = 'gapless_projection_lag_seconds{projection="p"}'
_CONSUMER = 'gapless_consumer_%s{group="g",topic="t"}'


def gauge(series):
    return {series: ON}, {series: BLIP}


def counter(series):
    return {series: RISE}, {series: "7x30"}


def consuming(lag, paused, handled):
    names = ("lag_records", "paused", "handled_records_total")
    return dict(zip((_CONSUMER % name for name in names), (lag, paused, handled), strict=True))


CASES = {  # what must fire it, then everything that must not
    "GaplessDown": ({"up{}": OFF}, {"up{}": "1x18 0 0 1x9"}),
    "GaplessStatusUnreadable": (
        {"gapless_status_readable{}": OFF},
        {'gapless_status_readable{instance="a"}': OFF, 'gapless_status_readable{instance="b"}': ON},
    ),
    "GaplessWorkerFailing": (
        {'gapless_worker_ready{worker="w"}': OFF},
        {'gapless_worker_ready{worker="w"}': "1x17 0x2 1x9"},
    ),
    "GaplessAppendsFailing": (
        {'gapless_store_appends_total{log="l",outcome="failed"}': "0+1x30"},
        {'gapless_store_appends_total{log="l",outcome="failed"}': "0x18 1x11"},
        {'gapless_store_appends_total{log="l",outcome="conflict"}': "0+1x30"},
    ),
    "GaplessLogFenced": (
        {'gapless_log_state{log="l",state="fenced"}': BLIP},
        {
            'gapless_log_state{log="l",state="fenced"}': OFF,
            'gapless_log_state{state="relayed"}': ON,
        },
    ),
    "GaplessRelayMissing": gauge('gapless_log_state{log="l",state="no relay"}'),
    "GaplessRelayBehind": (
        {'gapless_relay_lag_seconds{log="l"}': "0+60x30"},
        {'gapless_relay_lag_seconds{log="l"}': "59x30"},
    ),
    "GaplessKafkaLostRecords": counter('gapless_relay_heals_total{log="l"}'),
    "GaplessProjectionStopped": (
        {_STATE % "held": "1x17 0x12", _STATE % "failed": "0x17 1x12"},
        {_STATE % "held": BLIP},
        {_STATE % "paused": ON, _STATE % "held": OFF},
    ),
    "GaplessProjectionBehind": (
        {_LAG: "0+60x30", _STATE % "behind": ON},
        {_LAG: "0+60x30", _STATE % "behind": OFF, _STATE % "paused": ON},
        {_LAG: "20x30", _STATE % "behind": ON},
    ),
    "GaplessEventsQuarantined": gauge('gapless_projection_quarantined_events{projection="p"}'),
    "GaplessCheckFailing": gauge('gapless_projection_unexpected_rows{projection="p"}'),
    "GaplessAuditNotClean": ({"gapless_audit_clean{}": OFF}, {"gapless_audit_clean{}": RISE}),
    "GaplessAuditOverdue": (
        {"gapless_audit_timestamp_seconds{}": f"{-9 * 86400}x30"},
        {"gapless_audit_timestamp_seconds{}": f"{-7 * 86400}x30"},
    ),
    "GaplessSourceTroubled": gauge('gapless_source_troubled{source="s"}'),
    "GaplessWalRetained": (
        {'gapless_source_retained_wal_bytes{source="s"}': "6000000000x30"},
        {'gapless_source_retained_wal_bytes{source="s"}': "4000000000x30"},
        {'gapless_source_retained_wal_bytes{source="s"}': "0x17 6000000000x2 0x9"},
    ),
    "GaplessSinkTroubled": gauge('gapless_sink_troubled{sink="s"}'),
    "GaplessConsumerStalled": gauge(_CONSUMER % "stalled"),
    "GaplessConsumerBehind": (
        consuming("9000x30", OFF, "0+600x30"),
        consuming("9000x30", OFF, "0+60000x30"),
        consuming("9000x30", ON, OFF),
        consuming("5x30", OFF, OFF),
    ),
    "GaplessDeadLetters": counter(_CONSUMER % "dead_letters_total"),
    "GaplessProducerSpooling": gauge('gapless_producer_spooled_records{spool="s"}'),
    "GaplessSpoolFilling": (
        {
            "gapless_producer_spool_bytes{}": "81x30",
            "gapless_producer_spool_limit_bytes{}": "100x30",
        },
        {
            "gapless_producer_spool_bytes{}": "79x30",
            "gapless_producer_spool_limit_bytes{}": "100x30",
        },
    ),
    "GaplessRecordsUndelivered": counter(
        'gapless_producer_undelivered_records_total{client_id="c"}'
    ),
}


def case(name, series, firing):
    expected = [{"labels": f'{{alertname="{alert}"}}', "value": 1} for alert in firing]
    query = 'count by (alertname) (ALERTS{alertstate="firing"})'
    return {
        "name": name,
        "interval": "1m",
        "input_series": [
            {"series": each.replace("{", '{job="gapless",'), "values": values}
            for each, values in series.items()
        ],
        "promql_expr_test": [{"expr": query, "eval_time": "20m", "exp_samples": expected}],
    }


def test_each_alert_fires_alone_on_its_trouble_and_on_nothing_less(tmp_path):
    assert list(CASES) == ALERTS
    tests = []
    for alert, (trouble, *harmless) in CASES.items():
        tests.append(case(f"{alert} fires", trouble, [alert]))
        tests += [case(f"{alert} is quiet", series, []) for series in harmless]
    (tmp_path / RULES.name).write_bytes(RULES.read_bytes())
    document = {"rule_files": [RULES.name], "evaluation_interval": "1m", "tests": tests}
    (tmp_path / "test.yml").write_text(json.dumps(document))
    promtool("test", "rules", tmp_path / "test.yml")


def test_the_example_configuration_is_valid():
    promtool("check", "config", RULES.with_name("prometheus.yml"))


def test_each_alert_points_to_its_entry_in_the_runbook():
    assert (
        re.findall(r"^## (\w+)$", (REPOSITORY / "docs/operate/runbook.md").read_text(), re.M)
        == ALERTS
    )
    links = re.findall(r"runbook: docs/operate/runbook.md#(\w+)", RULES.read_text())
    assert links == [alert.lower() for alert in ALERTS]
