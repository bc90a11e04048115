"""A PostgreSQL that asks for passwords, with the roles and grants of docs/operate/security.md."""

from contextlib import closing
from pathlib import Path

import psycopg

from gapless.core.database import connect
from gapless.store import open_store
from gapless.tables.models.models import Models
from tests.security import manual
from tests.security.broker import SECRET
from tests.servers import eventually

PASSWORD = f"{SECRET}-database"
_ROLES = ("owner", "writer", "relay", "projector", "reader")
_HBA = "host all postgres 127.0.0.1/32 trust\nhost all all 127.0.0.1/32 scram-sha-256\n"


class SecuredDatabase:
    def __init__(self, server):
        self.server = server
        self.sql(manual.ROLES_SQL)
        for role in _ROLES:
            self.sql(f"ALTER ROLE gapless_{role} PASSWORD '{PASSWORD}'")
        [(rules,)] = self.sql("SHOW hba_file")
        Path(rules).write_text(_HBA)
        self.sql("SELECT pg_reload_conf()")
        eventually(self._wants_passwords)
        open_store(self.url("owner", "store")).close()
        with closing(connect(self.url("projector", "models"))) as database:
            Models(database).notes.all("any")
        self.sql(manual.GRANTS_SQL)

    def url(self, role, schema, password=PASSWORD):
        url = self.server.url().replace("postgres@", f"gapless_{role}:{password}@")
        return f"{url}?options=-csearch_path%3D{schema}"

    def sql(self, statement):
        with psycopg.connect(self.server.url(), autocommit=True) as connection:
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else []

    def _wants_passwords(self):
        try:
            psycopg.connect(self.url("owner", "store", "wrong")).close()
        except psycopg.OperationalError:
            return True
        return False
