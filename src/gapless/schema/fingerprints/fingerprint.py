"""A fingerprint is saved beside computed rows and states, to tell which code made them."""

from dataclasses import dataclass
from hashlib import sha256

from gapless.schema.fields import Field
from gapless.schema.versions import Schema


@dataclass(frozen=True)
class Fingerprint:
    current: str
    former: frozenset[str] = frozenset()
    """What release 0.1 saved for the same code, under each version of Python.

    These miss some edits, so whoever matches one saves `current` in its stead.
    """

    def matches(self, saved: str) -> bool:
        return saved == self.current or saved in self.former


def digest(*parts: object) -> str:
    return sha256("\n".join(map(str, parts)).encode(errors="surrogatepass")).hexdigest()[:32]


def spelled_field(field: Field) -> str:
    """Spells a field. Saved fingerprints hash this text, so it must not change with the class."""
    return (
        f"Field(name={field.name!r}, type={field.type!r}, repeated={field.repeated}, "
        f"nullable={field.nullable}, required={field.required}, default={field.default!r}, "
        f"choices={field.choices!r}, fields={_spelled_fields(field.fields)})"
    )


def spelled_schema(schema: Schema) -> str:
    """Spells the schema of a class. As with `spelled_field`, this text must not change."""
    return (
        f"Schema(format=1, type={schema.type!r}, version={schema.version!r}, "
        f"encoding={schema.encoding!r}, fields={_spelled_fields(schema.fields)}, samples=())"
    )


def in_ascii(text: str) -> str:
    """Escapes all that is not ASCII, since what `repr` escapes depends on the Unicode version."""
    return text.encode("ascii", "backslashreplace").decode()


def _spelled_fields(fields: tuple[Field, ...]) -> str:
    return f"({', '.join(map(spelled_field, fields))}{',' * (len(fields) == 1)})"
