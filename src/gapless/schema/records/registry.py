"""Fetches schemas from a Schema Registry, through confluent-kafka's client."""

import re
from base64 import b64decode
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property, partial
from importlib import import_module
from typing import Any
from urllib.parse import unquote

from gapless.errors import Denied, GaplessError, InvalidInput, Unavailable
from gapless.schema.records.transcoder import SchemaId, WriterSchema

_NUMBERS = {"timeout", "cache.capacity", "cache.latest.ttl.sec"}
_NUMBERS |= {"max.retries", "retries.wait.ms", "retries.max.wait.ms"}
_DEFAULTS = {"timeout": "10", "max.retries": "0"}  # whoever asks has a back-off of its own
_NO_SUCH_SCHEMA = 40403


class Registry:
    """A Schema Registry client. Only its "schema not found" answer makes a record bad."""

    def __init__(self, properties: Mapping[str, str]) -> None:
        self._properties = properties
        self._schemas: dict[SchemaId, Any] = {}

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
                "Check it there; Protobuf needs a registry that offers format=serialized."
            ) from error
        return make

    def check(self) -> None:
        """Refuse properties that the client does not know. No server is contacted."""
        if self._properties:
            self._client.close()
            del self._client

    def _avro(self, id: SchemaId) -> Callable[[], WriterSchema]:
        from gapless.schema.records.avro import AvroWriter

        texts = dict.fromkeys(each.schema_str for _, each in self._closure("", self._schema(id)))
        return partial(AvroWriter, list(texts), is_framed=True)

    def _protobuf(self, id: SchemaId) -> Callable[[], WriterSchema]:
        from google.protobuf.descriptor_pb2 import FileDescriptorProto, FileDescriptorSet

        from gapless.schema.records.protobuf import ProtobufWriter

        files: dict[str, FileDescriptorProto] = {}

        def add(name: str, serialized: bytes) -> None:
            file = FileDescriptorProto.FromString(serialized)
            file.name = name
            for imported in (each for each in file.dependency if each not in files):
                add(imported, _well_known(imported))
            files.setdefault(name, file)

        for name, schema in self._closure(f"schema-{id}.proto", self._schema(id)):
            add(name, b64decode(schema.schema_str))
        return partial(ProtobufWriter, FileDescriptorSet(file=files.values()).SerializeToString())

    def _closure(self, name: str, schema: Any) -> Iterator[tuple[str, Any]]:
        """Yields the schemas that a schema refers to, transitively, and then the schema."""
        form = "serialized" if schema.schema_type == "PROTOBUF" else None
        for reference in schema.references or ():
            with self._translating():
                found = self._client.get_version(reference.subject, reference.version, True, form)
            yield from self._closure(reference.name, found.schema)
        yield name, schema

    def _schema(self, id: SchemaId) -> Any:
        from confluent_kafka.schema_registry.error import SchemaRegistryError

        if isinstance(id, int) and not 0 < id < 2**31:
            return None
        get = self._client.get_schema if isinstance(id, int) else self._client.get_schema_by_guid
        with self._translating():
            try:
                schema = self._schemas.get(id) or get(id)
                if id not in self._schemas and schema.schema_type == "PROTOBUF":
                    self._client.clear_caches()  # they do not tell one form from another
                    schema = get(id, fmt="serialized")
            except SchemaRegistryError as error:
                if error.error_code != _NO_SUCH_SCHEMA:
                    raise
                return None
        return self._schemas.setdefault(id, schema)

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
            return SchemaRegistryClient({k: int(v) if k in _NUMBERS else v for k, v in given})
        except (OSError, TypeError, ValueError) as error:
            cause = _without_login(str(error)).rstrip(".")
            raise InvalidInput(f"[schema_registry] in gapless.toml: {cause}.") from None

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


def _well_known(name: str) -> bytes:
    """Loads a well-known .proto file. Schemas import these, and serializers never register them."""
    import confluent_kafka.schema_registry.protobuf  # noqa: F401 (loads Confluent's, and some more)
    from google.protobuf import descriptor_pool

    if found := re.fullmatch(r"google/(protobuf|type)/(\w+)\.proto", name):
        import_module(f"google.{found[1]}.{found[2]}_pb2")
    return bytes(descriptor_pool.Default().FindFileByName(name).serialized_pb)


def _without_login(text: str) -> str:
    return re.sub(r"(\w+://)?\S*@", r"\1", text)


def _with_login_apart(properties: Mapping[str, str]) -> dict[str, str]:
    """Moves the login out of the URL, since the HTTP client logs each URL with its password."""
    pattern = r"(?<=://)([^/@,]*)@"
    if not (login := re.search(pattern, properties["url"])):
        return dict(properties)
    url = re.sub(pattern, "", properties["url"])
    return {"basic.auth.user.info": unquote(login[1]), **properties, "url": url}
