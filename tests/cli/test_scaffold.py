"""The gapless.toml that `gapless init` writes."""

import re
import tomllib

from gapless.cli import scaffold
from gapless.tables.context import ProjectContext


def test_every_example_in_the_template_is_a_valid_setting(tmp_path, monkeypatch):
    scaffold.init(tmp_path)
    file = tmp_path / "gapless.toml"
    assert tomllib.loads(file.read_text()) == {}

    text = re.sub(r"(?m)^# (?=\[|\S+ = )", "", file.read_text())
    file.write_text(text)
    for name in re.findall(r"\$\{(\w+)\}", text):
        monkeypatch.setenv(name, "secret")
    with ProjectContext(tmp_path) as project:
        settings = project.settings
    assert settings.topics["payments"].format == "json"
    assert settings.sources["customers"].table == "customers"
    assert settings.sinks["lake"].log == "sales"
    assert settings.monitoring.listen == 9464
