"""What is saved beside computed rows and states, to tell whether the same code made them."""

from dataclasses import dataclass
from hashlib import sha256

from gapless.schema.fields import Field
from gapless.schema.versions import Schema


@dataclass(frozen=True)
class Fingerprint:
    current: str
    former: frozenset[str] = frozenset()
    """What release 0.1 saved for the same code, under each version of Python.

    These miss some edits. So whoever meets one saves `current`, and trusts them no longer.
    """

    def matches(self, saved: str) -> bool:
        return saved == self.current or saved in self.former


def digest(*parts: object) -> str:
    return sha256("\n".join(map(str, parts)).encode(errors="surrogatepass")).hexdigest()[:32]


def spelled_field(field: Field) -> str:
    """This text is in saved fingerprints, so it stays as it is when the class changes."""
    return (
        f"Field(name={field.name!r}, type={field.type!r}, repeated={field.repeated}, "
        f"nullable={field.nullable}, required={field.required}, default={field.default!r}, "
        f"choices={field.choices!r}, fields={_spelled_fields(field.fields)})"
    )


def spelled_schema(schema: Schema) -> str:
    """As `spelled_field`, for the schema of a class."""
    return (
        f"Schema(format=1, type={schema.type!r}, version={schema.version!r}, "
        f"encoding={schema.encoding!r}, fields={_spelled_fields(schema.fields)}, samples=())"
    )


def in_ascii(text: str) -> str:
    """Which characters `repr` escapes depends on Python's version of Unicode. This escapes all."""
    return text.encode("ascii", "backslashreplace").decode()


def _spelled_fields(fields: tuple[Field, ...]) -> str:
    return f"({', '.join(map(spelled_field, fields))}{',' * (len(fields) == 1)})"
