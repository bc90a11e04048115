"""An S3 server on loopback, with a bucket for each set of permissions."""

import json
import subprocess
from contextlib import contextmanager, suppress

from gapless.core import ports
from tests.conda import installed
from tests.connectors.sinks.s3_proxy import request
from tests.servers import eventually

DOCUMENTED = ["s3:ListBucket", "s3:GetObject", "s3:PutObject", "s3:AbortMultipartUpload"]
BUCKETS = {
    "documented": [*DOCUMENTED, "s3:DeleteObject"],
    "no-delete": DOCUMENTED,
    "no-put": ["s3:ListBucket", "s3:GetObject"],
    "no-get": ["s3:ListBucket", "s3:PutObject"],
    "no-list": ["s3:GetObject", "s3:PutObject"],
}
"""What an anonymous client may do in each. It may do anything in `absent`, which is never made."""


@contextmanager
def seaweedfs(home):
    """Yields the port of its S3 API. It starts twice, since only an admin may set policies."""
    names = [
        f"{part}.port{x}" for part in ("master", "volume", "filer", "s3") for x in ("", ".grpc")
    ]
    numbers = dict(zip(names, ports.pick(len(names)), strict=True))
    with _serving(home, numbers, ["Admin"]) as put:
        for bucket, actions in BUCKETS.items():
            eventually(lambda bucket=bucket: put(f"/{bucket}") in (200, 409), 60)
            assert put(f"/{bucket}?policy", _policy(bucket, actions)) == 204
    with _serving(home, numbers, ["Read:absent", "List:absent", "Write:absent"]) as put:
        eventually(lambda: put("/documented/ready", b"x") == 200, 60)
        yield numbers["s3.port"]


@contextmanager
def _serving(home, numbers, actions):
    identity = {"name": "anonymous", "actions": actions}
    (home / "s3.json").write_text(json.dumps({"identities": [identity]}))
    command = [installed("seaweedfs") / "bin" / "weed", "server", "-s3", f"-dir={home}"]
    command += [f"-ip={ports.HOST}", f"-ip.bind={ports.HOST}", "-master.telemetry=false"]
    command += ["-s3.config=s3.json", "-s3.port.iceberg=0", "-master.volumeSizeLimitMB=16"]
    command += ["-volume.max=100", "-s3.localSocket=s3.sock", "-filer.localSocket=filer.sock"]
    command += [f"-{name}={number}" for name, number in numbers.items()]
    with (home / "log").open("w") as log:
        process = subprocess.Popen(command, cwd=home, stdout=log, stderr=log)

    def put(path, body=b""):
        assert process.poll() is None, (home / "log").read_text()
        with suppress(OSError):
            return request(numbers["s3.port"], "PUT", path, body)[0]

    try:
        yield put
    finally:
        process.kill()
        process.wait()


def _policy(bucket, actions):
    resources = [f"arn:aws:s3:::{bucket}", f"arn:aws:s3:::{bucket}/*"]
    statement = {"Effect": "Allow", "Principal": "*", "Action": actions, "Resource": resources}
    return json.dumps({"Version": "2012-10-17", "Statement": [statement]})
