"""A throw-away MariaDB on loopback, whose defaults are as unlike a source's session as can be."""

import ipaddress
import itertools
import os
import shutil
import subprocess
import tempfile
from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pymysql
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from gapless.core import ports
from tests.servers import eventually, missing


class Mariadb:
    def __init__(self):
        path = os.pathsep.join([os.environ["PATH"], "/usr/sbin"])
        self._install, self._daemon = (
            shutil.which(name, path=path) for name in ("mariadb-install-db", "mariadbd")
        )
        if not (self._install and self._daemon):
            missing("MariaDB is not installed (`apt install mariadb-server`).")
        [self.port] = ports.pick(1)
        self._names = (f"test_{number}" for number in itertools.count(1))
        self._server = None
        self._folder = Path(tempfile.mkdtemp(prefix="gapless-mariadb-"))  # a socket's path is short
        self.certificate = self._folder / "certificate.pem"
        self._options = [
            "--no-defaults",
            f"--datadir={self._folder}/data",
            "--innodb-log-file-size=32M",
            "--innodb-flush-log-at-trx-commit=0",
            *(["--user=root"] if os.geteuid() == 0 else []),
        ]

    def __enter__(self):
        try:
            write_certificate(self.certificate, self._folder / "key.pem")
            options = ["--auth-root-authentication-method=normal", "--skip-test-db"]
            subprocess.run(
                [self._install, *self._options, *options], check=True, capture_output=True
            )
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        if self._server:
            self._server.kill()
            self._server.wait()
        shutil.rmtree(self._folder)

    def start(self):
        self._server = subprocess.Popen(
            [
                self._daemon,
                *self._options,
                f"--bind-address={ports.HOST}",
                f"--port={self.port}",
                f"--socket={self._folder}/socket",
                f"--log-error={self._folder}/log",
                f"--ssl-cert={self.certificate}",
                f"--ssl-key={self._folder}/key.pem",
                "--skip-name-resolve",
                "--default-time-zone=+05:30",
                "--sql-mode=NO_BACKSLASH_ESCAPES,NO_ZERO_DATE,STRICT_ALL_TABLES",
            ],
            stderr=subprocess.DEVNULL,
        )
        eventually(self._answers)

    def connect(self, database=None):
        return pymysql.connect(
            host=ports.HOST,
            port=self.port,
            user="root",
            database=database,
            autocommit=True,
            ssl_disabled=True,
            sql_mode="ANSI_QUOTES,NO_BACKSLASH_ESCAPES",
        )

    def new_database(self):
        name = next(self._names)
        with closing(self.connect()) as connection:
            connection.cursor().execute(f"CREATE DATABASE {name} CHARACTER SET utf8mb4")
        return name

    def _answers(self):
        assert self._server.poll() is None, (self._folder / "log").read_text()
        try:
            self.connect().close()
        except pymysql.OperationalError:
            return False
        return True


def write_certificate(certificate: Path, key_file: Path):
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "test")])
    address = x509.IPAddress(ipaddress.ip_address(ports.HOST))
    signed = (
        x509.CertificateBuilder(name, name, key.public_key(), 1)
        .not_valid_before(now - timedelta(days=1))
        .not_valid_after(now + timedelta(days=1))
        .add_extension(x509.SubjectAlternativeName([address]), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem, pkcs8 = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    certificate.write_bytes(signed.public_bytes(pem))
    key_file.write_bytes(key.private_bytes(pem, pkcs8, serialization.NoEncryption()))
