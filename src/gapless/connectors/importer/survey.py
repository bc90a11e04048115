"""Profiles a file's columns: which shapes each has, and the line where each first appears."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from gapless.connectors.importer.rows import (
    ColumnPath,
    Grid,
    Record,
    Row,
    excerpt,
    normalized,
    too_deep,
    too_many_columns,
)
from gapless.connectors.importer.shapes import ShapeKind, ValueShape
from gapless.core import limits
from gapless.errors import InvalidInput, did_you_mean

_RECENT_TEXTS, _RECENT_LENGTH = 256, 64


@dataclass(slots=True)
class Sighting:
    line: int
    text: str
    count: int = 0


@dataclass(slots=True)
class Profile:
    """A summary of one column's values. Its size does not grow with their number."""

    shapes: dict[ValueShape, Sighting] = field(default_factory=dict)
    """The column's shapes, in the order of their first lines."""
    fields: "dict[str, Profile]" = field(default_factory=dict)
    elements: "Profile | None" = None
    recent: dict[str, Sighting] = field(default_factory=dict)
    """A cache from texts to their shapes' sightings, since most texts recur."""

    @property
    def values(self) -> dict[ValueShape, Sighting]:
        """The shapes that say something about its type."""
        silent = (ShapeKind.NULL, ShapeKind.BLANK)
        return {shape: seen for shape, seen in self.shapes.items() if shape.kind not in silent}

    def walk(self) -> "Iterator[Profile]":
        yield self
        for child in (*self.fields.values(), *([self.elements] if self.elements else [])):
            yield from child.walk()

    def absorb(self, other: "Profile", offset: int) -> None:
        """Add the values of a later file, whose lines are numbered from `offset`."""
        for shape, seen in other.shapes.items():
            first = self.shapes.setdefault(shape, Sighting(offset + seen.line, seen.text))
            first.count += seen.count
        for name, child in other.fields.items():
            if name in self.fields or len(self.fields) <= limits.COLUMNS:
                self.fields.setdefault(name, Profile()).absorb(child, offset)
        if other.elements:
            self.elements = self.elements or Profile()
            self.elements.absorb(other.elements, offset)

    def find(self, dotted: str, option: str) -> ColumnPath:
        """Returns the column that an option names, spelled as the file spells it."""
        paths = {normalized(".".join(path)): path for path in self._paths()}
        if normalized(dotted) not in paths:
            known = did_you_mean(dotted, (".".join(path) for path in paths.values()))
            raise InvalidInput(f"It has no column {dotted!r}, which {option} names. {known}")
        return paths[normalized(dotted)]

    def at(self, path: ColumnPath) -> "Profile":
        return self.fields[path[0]].at(path[1:]) if path else self

    def is_single(self, path: ColumnPath) -> bool:
        """Whether the path leads, through no array, to something that is not an object."""
        if self.elements or not path:
            return not (self.elements or self.fields)
        return self.fields[path[0]].is_single(path[1:])

    def _paths(self) -> Iterator[ColumnPath]:
        for name, child in self.fields.items():
            yield (name,)
            nested = child.elements or child
            yield from ((name, *path) for path in nested._paths())


def survey(
    declared: Mapping[str, Any], rows: Iterable[Row], classify: Callable[[object], ValueShape]
) -> tuple[Profile, int]:
    """Returns the profile of the rows as a whole, and their number."""
    fields = 0

    def see_fields(profile: Profile, values: Mapping[str, Any], line: int, depth: int) -> None:
        nonlocal fields
        if depth > limits.DEPTH:
            raise too_deep(line)
        for name, value in values.items():
            if (child := profile.fields.get(name)) is None:
                if len(profile.fields) > limits.COLUMNS:
                    if not depth:
                        raise too_many_columns()
                    continue  # one field too many is enough to tell that there are too many
                check_fields(fields := fields + 1)
                child = profile.fields[name] = Profile()
            if type(value) is str and (sighting := child.recent.get(value)):
                sighting.count += 1
            elif value is not None:
                see(child, value, line, depth)

    def see(profile: Profile, value: Any, line: int, depth: int) -> None:
        shape = classify(value)
        if (sighting := profile.shapes.get(shape)) is None:
            sighting = profile.shapes[shape] = Sighting(line, excerpt(value))
        sighting.count += 1
        if type(value) is str and len(value) <= _RECENT_LENGTH:
            if len(profile.recent) == _RECENT_TEXTS:
                profile.recent.clear()
            profile.recent[value] = sighting
        elif shape.kind is ShapeKind.OBJECT:
            see_fields(profile, as_object(value), line, depth + 1)
        elif shape.kind is ShapeKind.ARRAY:
            profile.elements = profile.elements or Profile()
            holder = Profile(fields={"": profile.elements})
            for element in value:
                see_fields(holder, {"": element}, line, depth + 1)

    root, count = Profile(), 0
    see_fields(root, declared, 0, 0)
    for line, values in rows:
        see_fields(root, values, line, 0)
        count += 1
    return root, count


def survey_grid(
    declared: Mapping[str, Any],
    grid: Grid,
    blocks: Iterable[list[Record]],
    classify: Callable[[object], ValueShape],
    outlines: Callable[[list[str]], list[str]],
) -> tuple[Profile, int]:
    """Returns what `survey` would, but classifies each distinct outline of a block only once."""
    root, count = survey(declared, (), classify)
    for block in blocks:
        columns = grid.columns(block)
        unseen = [name for name in columns if name not in root.fields and any(columns[name])]
        for name in sorted(unseen, key=lambda name: list(map(bool, columns[name])).index(True)):
            if len(root.fields) <= limits.COLUMNS:
                root.fields[name] = Profile()
        for name, column in root.fields.items():
            texts = outlines(columns[name])
            for text, times in Counter(filter(None, texts)).items():
                shape = classify(text)
                if (sighting := column.shapes.get(shape)) is None:
                    row = texts.index(text)
                    sighting = Sighting(block[row][0], excerpt(columns[name][row]))
                    column.shapes[shape] = sighting
                sighting.count += times
        count += len(block)
    return root, count


def check_fields(count: int) -> None:
    if count > limits.FILE_FIELDS:
        raise InvalidInput(
            f"The rows have more than {limits.FILE_FIELDS:,} different nested fields. Where keys "
            "are data, write an array of objects instead."
        )


def as_object(value: dict[str, Any] | tuple[Any, Any]) -> dict[str, Any]:
    """Returns an object's fields. The entries of a Parquet map arrive as pairs."""
    return value if isinstance(value, dict) else {"key": value[0], "value": value[1]}
