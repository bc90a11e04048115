"""Widens types: finds the one that holds several others, and all that is stored under them."""

from gapless.schema.log_schema import MAX_PRECISION
from gapless.schema.types import ArrayType, Columns, DecimalType, Scalar, StructType, Type

_BIGINT_DIGITS = 19
_USUAL_PRECISION = 18
_HEADROOM = 3


def narrowest(types: set[Type]) -> Type:
    """Returns the type that holds numbers of all these types, with room for larger ones."""
    if Scalar.DOUBLE in types:
        return Scalar.DOUBLE
    before, after = _joint_size(types)
    if not after and all(of == Scalar.BIGINT or _size(of)[0] < _BIGINT_DIGITS for of in types):
        return Scalar.BIGINT
    if before + after > MAX_PRECISION:
        return Scalar.DOUBLE if after else Scalar.STRING
    precision = max(_USUAL_PRECISION, min(MAX_PRECISION, before + after + _HEADROOM))
    return DecimalType(precision, after)


def widened(saved: Type, types: set[Type]) -> Type:
    """Widens the saved numeric type to hold these too, or keeps it if no exact type can."""
    if Scalar.DOUBLE in {saved, *types} or saved == narrowest({saved, *types}):
        return saved
    return _covering({saved, *types}) or saved


def joined_columns(one: Columns, other: Columns) -> Columns:
    """Returns the columns that read the records of two versions of a schema."""
    return {name: _joined(one.get(name, of), of) for name, of in (one | other).items()}


def _joined(one: Type, other: Type) -> Type:
    """Returns the type that reads both. Spark reads any JSON value as a string."""
    match one, other:
        case StructType(), StructType():
            return StructType(joined_columns(one.fields, other.fields))
        case ArrayType(), ArrayType():
            return ArrayType(_joined(one.element, other.element))
        case DecimalType(), DecimalType():
            return _covering({one, other}) or Scalar.STRING
        case (Scalar.BIGINT, Scalar.DOUBLE) | (Scalar.DOUBLE, Scalar.BIGINT):
            return Scalar.DOUBLE
    return one if one == other else Scalar.STRING


def holds(new: Type, old: Type) -> bool:
    """Whether every payload that fits `old` reads under `new` as the same value."""
    match new, old:
        case StructType(), StructType():
            return all(n in new.fields and holds(new.fields[n], of) for n, of in old.fields.items())
        case ArrayType(), ArrayType():
            return holds(new.element, old.element)
        case DecimalType(), DecimalType() | Scalar.BIGINT:
            return _covering({new, old}) == new
        case Scalar.STRING, Scalar.BIGINT:
            return True  # Spark reads a JSON integer into a string column as its digits
    return new == old


def _covering(types: set[Type]) -> DecimalType | None:
    """Returns the smallest decimal that holds these exact types, or None if it is too wide."""
    before, after = _joint_size(types)
    return DecimalType(before + after, after) if before + after <= MAX_PRECISION else None


def _joint_size(types: set[Type]) -> tuple[int, int]:
    sizes = [_size(of) for of in types]
    return max(before for before, _ in sizes), max(after for _, after in sizes)


def _size(of: Type) -> tuple[int, int]:
    if isinstance(of, DecimalType):
        return of.precision - of.scale, of.scale
    return _BIGINT_DIGITS, 0


def is_exact(of: Type) -> bool:
    return of == Scalar.BIGINT or isinstance(of, DecimalType)
