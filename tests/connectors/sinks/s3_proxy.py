"""A proxy for S3 that lists requests and injects errors.

It is a process of its own, since `deltalake` keeps the GIL during some requests.
"""

import json
import os
import re
import subprocess
import sys
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

HOST = "127.0.0.1"
ECHOED = "hunter2"
"""Every injected error has it, as S3 repeats a token that it refuses."""


def request(port, method, path, body=None, headers=None):
    with closing(HTTPConnection(HOST, port, timeout=60)) as connection:
        connection.request(method, path, body, headers or {})
        response = connection.getresponse()
        return response.status, response.getheaders(), response.read()


class Proxy:
    def __init__(self, folder):
        self._seen, self._refusal = folder / "seen", folder / "refusal"

    def refuse(self, pattern="$^", status=0, code=""):
        """Answer each request whose `METHOD PATH` has this pattern with one of S3's errors."""
        (new := self._refusal.with_suffix(".new")).write_text(json.dumps([pattern, status, code]))
        new.replace(self._refusal)

    def requests(self):
        """Those since the last call."""
        seen = self._seen.read_text().splitlines() if self._seen.exists() else []
        self._seen.write_text("")
        return seen

    def answer(self, line):
        with self._seen.open("a") as seen:
            seen.write(f"{line}\n")
        pattern, status, code = json.loads(self._refusal.read_text())
        fields = f"<Code>{code}</Code><Message>No.</Message><Token-0>{ECHOED}</Token-0>"
        body = f"<Error>{fields}</Error>".encode()
        return re.search(pattern, line) and (status, [("Content-Length", len(body))], body)


@contextmanager
def proxied(folder, upstream, monkeypatch):
    """Point `deltalake` at a new proxy. It signs nothing, and so looks for no credentials."""
    (proxy := Proxy(folder)).refuse()
    command = [sys.executable, __file__, folder, str(upstream)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            endpoint = f"http://{HOST}:{int(process.stdout.readline())}"
            for name in [name for name in os.environ if name.startswith("AWS_")]:
                monkeypatch.delenv(name)
            settings = dict.fromkeys(["ENDPOINT_URL", "METADATA_ENDPOINT"], endpoint)
            settings |= dict.fromkeys(
                ["ALLOW_HTTP", "SKIP_SIGNATURE", "EC2_METADATA_DISABLED"], "true"
            )
            settings |= dict.fromkeys(["CONFIG_FILE", "SHARED_CREDENTIALS_FILE"], os.devnull)
            for name, value in (settings | {"REGION": "us-east-1"}).items():
                monkeypatch.setenv(f"AWS_{name}", value)
            yield proxy
        finally:
            process.kill()


class _Forwarder(BaseHTTPRequestHandler):
    def forward(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        refusal = Proxy(Path(sys.argv[1])).answer(f"{self.command} {self.path}")
        given = (self.command, self.path, body, self.headers)
        status, headers, body = refusal or request(int(sys.argv[2]), *given)
        self.send_response_only(status)
        for name, value in headers:
            if name.lower() != "transfer-encoding":
                self.send_header(name, value)
        self.end_headers()
        with suppress(ConnectionError):  # the client drops what it has fetched ahead
            self.wfile.write(b"" if self.command == "HEAD" else body)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = forward


if __name__ == "__main__":
    ThreadingHTTPServer.request_queue_size = 128
    with ThreadingHTTPServer((HOST, 0), _Forwarder) as server:
        print(server.server_address[1], flush=True)
        server.serve_forever()
