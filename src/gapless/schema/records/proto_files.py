"""Collects the descriptors of a Protobuf schema and its imports, as a registry gives them."""

import re
import shutil
import subprocess
from base64 import b64decode
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory

from google.protobuf import descriptor_pool
from google.protobuf.descriptor_pb2 import FileDescriptorProto, FileDescriptorSet
from google.protobuf.message import DecodeError

from gapless.schema.records.transcoder import BadSchema

_SOURCE = "gapless-source.proto"  # a name from the registry never becomes a path


def has_compiler() -> bool:
    return shutil.which("protoc") is not None


class ProtoFiles:
    """Add each file after those that it imports."""

    def __init__(self) -> None:
        self._files: dict[str, FileDescriptorProto] = {}

    def __contains__(self, name: str) -> bool:
        return name in self._files

    def serialized(self) -> bytes:
        return FileDescriptorSet(file=self._files.values()).SerializeToString()

    def add_encoded(self, name: str, text: str) -> bool:
        """Adds a descriptor in base64. Returns False if the text is something else."""
        try:
            file = FileDescriptorProto.FromString(b64decode(text.strip(), validate=True))
        except (DecodeError, ValueError):
            return False
        self._add(name, file)
        return True

    def add_source(self, name: str, text: str) -> None:
        """Adds the text of a .proto file, which `protoc` compiles."""
        for imported in re.findall(r"""["']((?:google|confluent)/[\w/]+\.proto)["']""", text):
            with suppress(ImportError, KeyError):  # protoc names it, unless it is in a comment
                self._import(imported)
        with TemporaryDirectory() as folder:
            Path(folder, _SOURCE).write_text(text, "utf-8")
            Path(folder, "in").write_bytes(self.serialized())
            command = ["protoc", "-I.", "--descriptor_set_in=in", "-oout", _SOURCE]
            done = subprocess.run(command, cwd=folder, capture_output=True, timeout=60)
            if done.returncode:
                raise BadSchema(done.stderr.decode(errors="replace").replace(_SOURCE, name))
            [file] = FileDescriptorSet.FromString(Path(folder, "out").read_bytes()).file
        self._add(name, file)

    def _add(self, name: str, file: FileDescriptorProto) -> None:
        file.name = name
        for imported in file.dependency:
            self._import(imported)
        self._files.setdefault(name, file)

    def _import(self, name: str) -> None:
        if name not in self._files:
            self._add(name, FileDescriptorProto.FromString(_well_known(name)))


def _well_known(name: str) -> bytes:
    """Loads a well-known .proto file. Schemas import these, and serializers never register them."""
    import confluent_kafka.schema_registry.protobuf  # noqa: F401 (loads Confluent's, and some more)

    if found := re.fullmatch(r"google/(protobuf|type)/(\w+)\.proto", name):
        import_module(f"google.{found[1]}.{found[2]}_pb2")
    return bytes(descriptor_pool.Default().FindFileByName(name).serialized_pb)
