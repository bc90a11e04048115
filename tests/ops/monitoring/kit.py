"""Prometheus's own programs, and plain HTTP, so that no answer rests on the code under test."""

import json
import re
import shutil
import socket
import subprocess
from contextlib import contextmanager
from pathlib import Path
from urllib.error import HTTPError, URLError
from urllib.parse import urlencode
from urllib.request import ProxyHandler, build_opener

from gapless.core import ports
from tests.servers import eventually, missing

REPOSITORY = Path(__file__).parents[3]
RULES = REPOSITORY / "monitoring" / "alerts.yml"
ALERTS = re.findall(r"- alert: (\w+)", RULES.read_text())


def program(name):
    return shutil.which(name) or missing(f"{name} is not installed. It is in Debian's prometheus.")


def promtool(*arguments, input=None):
    command = [program("promtool"), *arguments]
    done = subprocess.run(command, input=input, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def get(url):
    """The status and the body; 0 while nothing listens."""
    try:
        with build_opener(ProxyHandler({})).open(url, timeout=60) as answer:
            return answer.status, answer.read().decode()
    except HTTPError as refusal:
        return refusal.code, refusal.read().decode()
    except (URLError, ConnectionError):
        return 0, ""


@contextmanager
def dead_address():
    """A port that is ours, and that refuses every connection."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{held.getsockname()[1]}"


class Prometheus:
    """With the shipped rules as they are. `jobs` has each job's way of finding its targets."""

    def __init__(self, folder, jobs):
        folder.mkdir()
        shutil.copy(RULES, folder)
        config = {
            "global": {"scrape_interval": "1s", "evaluation_interval": "500ms"},
            "rule_files": [RULES.name],
            "scrape_configs": [{"job_name": name} | targets for name, targets in jobs.items()],
        }
        (folder / "prometheus.yml").write_text(json.dumps(config))
        self._address = f"127.0.0.1:{ports.pick(1)[0]}"
        command = [program("prometheus"), "--config.file=prometheus.yml", "--log.level=error"]
        command += ["--storage.tsdb.path=data", f"--web.listen-address={self._address}"]
        self._process = subprocess.Popen(command, cwd=folder)

    def close(self):
        self._process.kill()
        self._process.wait()

    def ask(self, path, **parameters):
        eventually(lambda: get(f"http://{self._address}/-/ready")[0] == 200)
        status, body = get(f"http://{self._address}/api/v1/{path}?{urlencode(parameters)}")
        assert status == 200, (parameters, body)
        return json.loads(body)["data"]

    def values(self, query):
        """Those that are numbers."""
        found = self.ask("query", query=query)["result"]
        return [float(each["value"][1]) for each in found if each["value"][1] != "NaN"]

    def alerts(self, job):
        """The state of each that is pending or firing."""
        found = (each for each in self.ask("alerts")["alerts"] if each["labels"]["job"] == job)
        return {each["labels"]["alertname"]: each["state"] for each in found}
