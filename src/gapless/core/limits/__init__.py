"""How large input may be. A test holds docs/reference/limits.md to these numbers."""

from collections.abc import Callable, Iterable
from typing import Any

# Events
DEFAULT_EVENT_BYTES = 1_000_000
EVENT_BYTES = 64_000_000
"""The most that a log's `max_event_bytes` can be."""
NAME_BYTES = 1024
ERASED_EVENTS = 1_000_000
APPEND_EVENTS = 100_000
APPEND_BYTES = 128_000_000

# Columns
DEPTH = 40
"""How deep objects and arrays may nest within one column."""
COLUMNS = 1500
"""The columns of a log, or the fields of one object. A PostgreSQL table allows 1,600."""
FIELDS = 10_000
"""The fields of a log, at all depths together."""

# Imported files
LINE_CHARACTERS = EVENT_BYTES
ROW_VALUES = 1_000_000
HEADER_CELLS = 20_000
"""Empty cells count too, and a spreadsheet may save 16,384 of them."""
FILE_FIELDS = 100_000
"""This exceeds `FIELDS`, since an object with too many keys becomes one column of text."""
UNPACKED_BYTES = 256_000_000
UNPACKED_RATIO = 200
FILES = 100_000

# Foreign records
RECORD_DEPTH = 100
"""This is the limit of Protobuf's own library."""
EMPTY_VALUES = 100_000
INFERRED_DEPTH = 20
INFERRED_FIELDS = 1000
INFERRED_OBJECTS = 500

# SQL
QUERY_CHARACTERS = 100_000
QUERY_BRACKETS = 30
QUERY_DEPTH = 500

# Settings
TOML_BYTES = 4_000_000
DURATION_DAYS = 36_500
PARTITIONS = 1024
BATCH_EVENTS = 1_000_000_000
BATCH_BYTES = 1_000_000_000_000
SOURCE_ROWS = 100_000_000


def unpacked_bytes(packed: int) -> int:
    """How much a compressed file of this size may hold."""
    return max(UNPACKED_BYTES, UNPACKED_RATIO * packed)


def is_deeper(root: Any, depth: int, children: Callable[[Any], Iterable[Any]]) -> bool:
    """Whether a tree is deeper than `depth`. It does not recurse, so any depth is safe."""
    level = [root]
    for _ in range(depth + 1):
        if not (level := [child for node in level for child in children(node)]):
            return False
    return True
