"""Parses a mariadb:// URL into the options of PyMySQL and of the JDBC driver."""

import ssl
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

from gapless.core import tls
from gapless.core.database import silence
from gapless.errors import InvalidInput

_JDBC_MODES = {"disable": "disable", "require": "trust", "verify-full": "verify-full"}


@dataclass(frozen=True)
class MariadbAddress:
    host: str
    port: int
    database: str
    user: str
    password: str = field(repr=False)
    sslmode: str = "disable"
    sslrootcert: str | None = None

    @classmethod
    def parse(cls, url: str) -> "MariadbAddress":
        try:
            parts = urlsplit(url)
            database, options = unquote(parts.path[1:]), dict(parse_qsl(parts.query))
            user, password = unquote(parts.username or ""), unquote(parts.password or "")
            if "sslrootcert" in options:
                options.setdefault("sslmode", "verify-full")
            if options.get("sslrootcert") == "system":  # libpq's word for the default
                del options["sslrootcert"]
            host, port = parts.hostname or "", parts.port or 3306
            address = cls(host, port, database, user, password, **options)
            # An unescaped / ? or # in a password moves part of it to where errors would show it.
            is_whole = user and "@" not in parts.path + parts.fragment
            if is_whole and address.host and database and address.sslmode in _JDBC_MODES:
                return address
        except (ValueError, TypeError):
            pass
        raise InvalidInput(
            "A MariaDB URL cannot be read. Write mariadb://user:password@host/database, and "
            "percent-encode special characters in the password. It may end with ?sslmode=require "
            "or ?sslmode=verify-full&sslrootcert=FILE."
        )

    def __str__(self) -> str:
        return f"MariaDB ({self.host}/{self.database})"

    def pymysql_options(self) -> dict[str, Any]:
        options = {key: getattr(self, key) for key in ("host", "port", "database", "user")}
        options["password"] = self.password.encode()  # as text, it would be sent as Latin-1
        if self.sslmode == "disable":
            return options | {"ssl_disabled": True}
        context = tls.client_context(self.sslrootcert)
        if self.sslmode == "require":
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        return options | {"ssl": context}

    def jdbc_options(self) -> dict[str, str]:
        """Returns options that name no file, since an executor may be another machine."""
        host = f"[{self.host}]" if ":" in self.host else self.host
        options = {
            "url": f"jdbc:mariadb://{host}:{self.port}/",
            "driver": "org.mariadb.jdbc.Driver",
            "database": self.database,
            "user": self.user,
            "password": self.password,
            "sslMode": _JDBC_MODES[self.sslmode],
            "socketTimeout": f"{silence.UNEXPLAINED_SECONDS * 1000:.0f}",
        }
        if self.sslrootcert:
            options["serverSslCert"] = Path(self.sslrootcert).read_text()
        return options
