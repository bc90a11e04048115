"""Fetches schemas from a Schema Registry, through confluent-kafka's client."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property, partial
from typing import Any, TypeAlias
from urllib.parse import unquote

from gapless.core import tls
from gapless.errors import Denied, GaplessError, InvalidInput, Unavailable
from gapless.schema.records.transcoder import SchemaId, WriterSchema

_NUMBERS = {"timeout", "cache.capacity", "cache.latest.ttl.sec"}
_NUMBERS |= {"max.retries", "retries.wait.ms", "retries.max.wait.ms"}
_DEFAULTS = {"timeout": "10", "max.retries": "0"}  # whoever asks has a back-off of its own
_NO_SUCH_SCHEMA = 40403
_NEEDS_PROTOC = (
    "With a registry that cannot give Protobuf as format=serialized, put protoc on the PATH "
    "(`apt install protobuf-compiler`, `brew install protobuf`)."
)
_Address: TypeAlias = SchemaId | tuple[str, int]
"""A schema's id, or its subject and version."""


class Registry:
    """A Schema Registry client. Only its "schema not found" answer makes a record bad."""

    def __init__(self, properties: Mapping[str, str]) -> None:
        self._properties = properties
        self._schemas: dict[_Address, Any] = {}
        self._compiles = True

    def format_of(self, id: SchemaId) -> str | None:
        schema = self._schema(id)
        return (schema.schema_type or "AVRO").lower() if schema else None

    def writer(self, id: SchemaId, format: str) -> Callable[[], WriterSchema] | str:
        """Returns a factory for the reader of a schema's records, or why they cannot be read."""
        if (found := self.format_of(id)) != format:
            fault = f"is {found}, and not {format}" if found else "is not in the Schema Registry"
            return f"The value's schema, {id}, {fault}."
        try:
            make = self._avro(id) if format == "avro" else self._protobuf(id)
            make()
        except GaplessError:
            raise
        except Exception as error:
            raise GaplessError(
                f"Schema {id} of the Schema Registry cannot be used: {str(error)[:200]!r}. "
                "Check it there."
            ) from error
        return make

    def check(self) -> None:
        """Refuse properties that the client does not know. No server is contacted."""
        if self._properties:
            self._client.close()
            del self._client

    def _avro(self, id: SchemaId) -> Callable[[], WriterSchema]:
        from gapless.schema.records.avro import AvroWriter

        texts = dict.fromkeys(self._get(at).schema_str for _, at in self._closure("", id))
        return partial(AvroWriter, list(texts), is_framed=True)

    def _protobuf(self, id: SchemaId) -> Callable[[], WriterSchema]:
        """Confluent's registry compiles a schema for us. Apicurio's fails to, so `protoc` does."""
        from gapless.schema.records import proto_files
        from gapless.schema.records.protobuf import ProtobufWriter

        files = proto_files.ProtoFiles()
        for name, at in self._closure(f"schema-{id}.proto", id):
            if name in files:
                continue
            text = self._get(at).schema_str
            if files.add_encoded(name, text):  # as confluent-kafka's serializer registered it
                continue
            try:
                if self._compiles and files.add_encoded(name, self._compiled(at)):
                    continue
            except Unavailable as error:
                if not proto_files.has_compiler():
                    raise Unavailable(f"{error} {_NEEDS_PROTOC}") from None
            if not proto_files.has_compiler():
                raise GaplessError(f"Schema {id} of the Schema Registry is text. {_NEEDS_PROTOC}")
            files.add_source(name, text)
            self._compiles = False  # Apicurio counts each failure against its liveness
        return partial(ProtobufWriter, files.serialized())

    def _closure(self, name: str, at: _Address) -> list[tuple[str, _Address]]:
        """The schemas that a schema refers to, transitively and once each, and then the schema."""
        found: dict[tuple[str, _Address], None] = {}

        def visit(name: str, at: _Address) -> None:
            if (name, at) not in found:
                for reference in self._get(at).references or ():
                    visit(reference.name, (reference.subject, reference.version))
                found[name, at] = None

        visit(name, at)
        return list(found)

    def _schema(self, id: SchemaId) -> Any:
        from confluent_kafka.schema_registry.error import SchemaRegistryError

        if isinstance(id, int) and not 0 < id < 2**31:
            return None
        with self._translating():
            try:
                return self._schemas.get(id) or self._schemas.setdefault(id, self._fetch(id))
            except SchemaRegistryError as error:
                if error.error_code != _NO_SUCH_SCHEMA:
                    raise
                return None

    def _get(self, at: _Address) -> Any:
        with self._translating():
            return self._schemas.get(at) or self._schemas.setdefault(at, self._fetch(at))

    def _compiled(self, at: _Address) -> str:
        with self._translating():
            return str(self._fetch(at, "serialized").schema_str)

    def _fetch(self, at: _Address, form: str | None = None) -> Any:
        self._client.clear_caches()  # they do not tell one form from another
        if isinstance(at, tuple):
            return self._client.get_version(*at, True, form).schema
        get = self._client.get_schema if isinstance(at, int) else self._client.get_schema_by_guid
        return get(at, fmt=form)

    @cached_property
    def _client(self) -> Any:
        from confluent_kafka.schema_registry import SchemaRegistryClient

        if "url" not in self._properties:
            raise InvalidInput(
                "The records name their schemas in a Schema Registry. Give its url under "
                "[schema_registry] in gapless.toml."
            )
        try:
            given = (_DEFAULTS | _with_login_apart(self._properties)).items()
            client = SchemaRegistryClient({k: int(v) if k in _NUMBERS else v for k, v in given})
        except (OSError, TypeError, ValueError) as error:
            cause = _without_login(str(error)).rstrip(".")
            raise InvalidInput(f"[schema_registry] in gapless.toml: {cause}.") from None
        tls.without_strictness(client._rest_client.verify)  # no property reaches its context
        return client

    @contextmanager
    def _translating(self) -> Iterator[None]:
        try:
            yield
        except GaplessError:
            raise
        except Exception as error:
            where = f"The Schema Registry at {_without_login(self._properties['url'])}"
            status = getattr(error, "http_status_code", None)
            if status and 400 <= status < 500 and status not in (408, 429):
                raise (Denied if status in (401, 403) else GaplessError)(
                    f"{where} answers with status {status}. Check the url and the credentials "
                    "under [schema_registry] in gapless.toml."
                ) from None
            if "CERTIFICATE_VERIFY_FAILED" in str(error):
                raise Denied(
                    f"{where} has a certificate that is not trusted, or not for that name. Check "
                    "ssl.ca.location under [schema_registry] in gapless.toml."
                ) from None
            cause = f"status {status}" if status else type(error).__name__
            raise Unavailable(f"{where} cannot be used now ({cause}).") from None


def _without_login(text: str) -> str:
    return re.sub(r"(\w+://).*@|\S*@", r"\1", text)


def _with_login_apart(properties: Mapping[str, str]) -> dict[str, str]:
    """Moves the login out of the URL, since the HTTP client logs each URL with its password."""
    pattern = r"(?<=://)([^/,]*)@"
    if not (login := re.search(pattern, properties["url"])):
        return dict(properties)
    url = re.sub(pattern, "", properties["url"])
    return {"basic.auth.user.info": unquote(login[1]), **properties, "url": url}
