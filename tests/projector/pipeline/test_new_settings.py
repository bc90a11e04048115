"""What is added to gapless.toml while `gapless run` is running is never passed over in silence."""

import tomli_w

from gapless.ops.runner.run import Run
from gapless.schema import log_schema


def test_a_new_topic_and_a_new_sink_ask_for_a_restart(rig, caplog):
    run = Run(rig.project, only=["projector"])
    added = {"topics": {"clicks": {}}, "sinks": {"lake": {"log": "log", "url": "delta:///lake"}}}
    (rig.root / "gapless.toml").write_text(tomli_w.dumps(rig.settings | added))
    log_schema.save(rig.root, "clicks", {"page": log_schema.parse_type("string")})
    (rig.root / "projections" / "pages.sql").write_text("SELECT page FROM clicks")

    run.start()
    assert not run.workers
    assert "pages: the topic clicks is new. Restart `gapless run`." in caplog.text
    assert "lake: it is new in gapless.toml. Restart" in caplog.text
