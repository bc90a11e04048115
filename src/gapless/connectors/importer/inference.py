"""Infers each column's type, from --column, or else the saved schema, or else its values."""

from collections import Counter
from collections.abc import Mapping, Set
from dataclasses import dataclass, field
from shlex import quote

from gapless.connectors.importer.rows import BadRow, ColumnPath, find_name, too_many_columns
from gapless.connectors.importer.shapes import ShapeKind
from gapless.connectors.importer.styles import Styles
from gapless.connectors.importer.survey import Profile, Sighting
from gapless.core import limits
from gapless.errors import InvalidInput
from gapless.schema import widening
from gapless.schema.types import ArrayType, DecimalType, Scalar, StructType, Type

_TYPED = (
    ShapeKind.NUMBER,
    ShapeKind.TIME,
    ShapeKind.BOOLEAN,
    ShapeKind.BINARY,
    ShapeKind.OBJECT,
    ShapeKind.ARRAY,
)
_SCALARS = {ShapeKind.BOOLEAN: Scalar.BOOLEAN, ShapeKind.BINARY: Scalar.BINARY}
_OVERRIDE = "--column gives it another type"


@dataclass
class Inference:
    styles: Styles
    overrides: Mapping[ColumnPath, Type]
    names: Set[ColumnPath]
    """The columns that name streams, types and events. They accept any text."""
    notes: list[str] = field(default_factory=list)

    def row_type(self, root: Profile, saved: StructType | None) -> StructType:
        if len(root.fields) > limits.COLUMNS:
            raise too_many_columns()
        return self._struct(root, saved, ())

    def _type(self, column: Profile, saved: Type | None, path: ColumnPath) -> Type:
        if path in self.overrides:
            return self.overrides[path]
        of = self._fresh(column, path) if saved is None else self._following(saved, column, path)
        if saved is None and any(shape.padded for shape in column.values):
            self._note(path, "has spaces around some values, which are kept unless you pass --trim")
        return of

    def _struct(self, column: Profile, saved: StructType | None, path: ColumnPath) -> StructType:
        fields = dict(saved.fields) if saved else {}
        unmatched = list(fields)
        for name, child in column.fields.items():
            if known := find_name(name, unmatched):
                unmatched.remove(known)
            elif other := find_name(name, fields):
                raise InvalidInput(
                    f"Columns {other!r} and {name!r} are one name to SQL, which ignores letter "
                    "case. Rename one."
                )
            fields[known or name] = self._type(child, fields.get(known or name), (*path, name))
        return StructType(fields)

    def _following(self, saved: Type, column: Profile, path: ColumnPath) -> Type:
        """Widens a saved type. Values that fit no wider type are left for the second pass."""
        if isinstance(saved, StructType):
            return self._struct(column, saved, path)
        if isinstance(saved, ArrayType):
            return ArrayType(self._type(column.elements or Profile(), saved.element, path))
        kinds = {shape.kind for shape in column.values}
        if saved == Scalar.BIGINT and path in self.names and kinds - {ShapeKind.NUMBER}:
            return Scalar.STRING
        if saved == Scalar.STRING and kinds == {ShapeKind.NUMBER} and path not in self.names:
            self._note(path, "has only numbers here, but stays text as the saved schema says")
        if saved != Scalar.STRING and (code := _code_like(column)):
            self._note(
                path, f"holds numbers, as the saved schema says, so {code.text} is read as one"
            )
        if widening.is_exact(saved):
            return widening.widened(saved, self._needs(column, path))
        return saved

    def _fresh(self, column: Profile, path: ColumnPath) -> Type:
        kind = self._kind(column, path)
        if kind is ShapeKind.NUMBER:
            of = widening.narrowest(self._readings(column, kind, path))
            if of == Scalar.DOUBLE and of not in self._readings(column, kind, path):
                self._note(path, "needs more than 38 digits, so it is a double, and not exact")
            return of
        if kind is ShapeKind.TIME:
            timed = Scalar.TIMESTAMP in self._readings(column, kind, path)
            return Scalar.TIMESTAMP if timed else Scalar.DATE
        if kind is ShapeKind.ARRAY:
            return ArrayType(self._fresh(column.elements or Profile(), path))
        if kind is ShapeKind.OBJECT and 0 < len(column.fields) <= limits.COLUMNS:
            return self._struct(column, None, path)
        return _SCALARS.get(kind, Scalar.STRING)

    def _kind(self, column: Profile, path: ColumnPath) -> ShapeKind:
        """Picks a column's kind. Types cannot be narrowed later, so a few outliers are refused."""
        counts: Counter[ShapeKind] = Counter()
        for shape, seen in column.values.items():
            counts[shape.kind] += seen.count
        kind = max(_TYPED, key=counts.__getitem__)
        if not counts:
            self._note(path, f"has no values, so it is text. {_OVERRIDE}")
            return ShapeKind.TEXT
        if kind is ShapeKind.NUMBER and (code := _code_like(column)):
            self._note(path, f"is text, because of values such as {code.text}. {_OVERRIDE}")
            return ShapeKind.TEXT
        if counts[kind] == counts.total():
            return kind
        if path in self.names:
            return ShapeKind.TEXT

        outliers = [seen for shape, seen in column.values.items() if shape.kind is not kind]
        odd, others = outliers[0], counts.total() - counts[kind] - counts[ShapeKind.GAP]
        mostly = counts[kind] > 0 and counts[kind] >= 2 * others
        if mostly and not (kind is ShapeKind.NUMBER and _are_codes(column)):
            name = ".".join(path)
            strange = (shape for shape in column.values if shape.kind is not kind)
            if kind is ShapeKind.NUMBER and all(shape.is_not_finite for shape in strange):
                if widening.narrowest(self._readings(column, kind, path)) == Scalar.DOUBLE:
                    return kind
                raise BadRow(
                    odd.line,
                    name,
                    f"{odd.text} is among exact numbers, and only a double can hold it. Pass "
                    f"--column {quote(f'{name}=double')}, or --null {odd.text} if it means none.",
                )
            raise BadRow(
                odd.line,
                name,
                f"{odd.text} is unlike the column's other values, which are {kind}. Correct it, "
                f"or pass --null {odd.text} if it means no value, or keep the column as text "
                f"with --column {quote(f'{name}=string')}.",
            )
        if 2 * (counts[kind] + counts[ShapeKind.QUANTITY]) >= counts.total():
            self._note(path, f"is text, because of values such as {odd.text}. {_OVERRIDE}")
        return ShapeKind.TEXT

    def _readings(self, column: Profile, kind: ShapeKind, path: ColumnPath) -> set[Type]:
        style = self.styles.of(column, kind, ".".join(path))
        return {of for shape in column.values for used, of in shape.readings if used == style}

    def _needs(self, column: Profile, path: ColumnPath) -> set[Type]:
        """Returns its numbers' types without trailing zeros: 2.0 is no reason to widen a bigint."""
        mark = self.styles.of(column, ShapeKind.NUMBER, ".".join(path))
        return {
            DecimalType(of.precision - shape.zeros, of.scale - shape.zeros)
            if isinstance(of, DecimalType) and of.scale >= shape.zeros
            else of
            for shape in column.values
            for used, of in shape.readings
            if used == mark
        }

    def _note(self, path: ColumnPath, remark: str) -> None:
        self.notes.append(f"Column {'.'.join(path)!r} {remark}.")


def _are_codes(column: Profile) -> bool:
    """Leading zeros make any numbers codes; letters among the digits make integers codes."""
    codes = [shape for shape in column.values if shape.kind is ShapeKind.CODE]
    return any(shape.readings or not _has_fractions(column) for shape in codes)


def _code_like(column: Profile) -> Sighting | None:
    """Finds a value such as 12E3 among integers. Among fractions it is a number."""
    found = next((seen for shape, seen in column.values.items() if shape.is_code_like), None)
    return None if found is None or _has_fractions(column) else found


def _has_fractions(column: Profile) -> bool:
    return any(
        of == Scalar.DOUBLE or (isinstance(of, DecimalType) and of.scale)
        for shape in column.values
        for _, of in shape.readings
    )
