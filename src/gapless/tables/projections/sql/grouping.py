"""Finds what identifies a row of an aggregating query."""

from collections.abc import Sequence
from dataclasses import dataclass

from sqlglot import exp
from sqlglot.tokenizer_core import TokenType

from gapless.errors import InvalidInput
from gapless.schema.types import ArrayType, StructType
from gapless.tables.projections.sql import functions
from gapless.tables.projections.sql.names import Output, Scope
from gapless.tables.projections.sql.refusals import nested_key
from gapless.tables.projections.sql.source import TextSpan, calls, offset_of


@dataclass(frozen=True)
class GroupKey:
    """A GROUP BY expression, and the table's column that holds it."""

    name: str
    sql: str
    reads: tuple[str, ...]
    """The log's columns that it is computed from."""
    is_column: bool


def keys_of(
    group_by: TextSpan, outputs: Sequence[Output], tree: exp.Select, scope: Scope
) -> list[GroupKey]:
    if len(group_by) == 1 and group_by.starts_with("ALL") and not scope.has("all"):
        plain = [output for output in outputs if not _aggregates(output.expression)]
        return [_key(output, output.expression, tree, scope) for output in plain]
    keys = [_find(item.bare(), outputs, tree, scope) for item in group_by.split()]
    return list({key.name: key for key in keys}.values())


def _find(item: TextSpan, outputs: Sequence[Output], tree: exp.Select, scope: Scope) -> GroupKey:
    words = _comparable(item, scope)
    if len(item) == 1 and words[0].isdecimal() and item.tokens[0].token_type == TokenType.NUMBER:
        if not 1 <= int(words[0]) <= len(outputs):
            raise InvalidInput(f"GROUP BY {item} names no column. Count from 1 to {len(outputs)}.")
        output = outputs[int(words[0]) - 1]
        return _key(output, output.expression, tree, scope)
    if words[:2] == ["window", "("] and words[-1] == ")":
        return _window_key(item, outputs, tree, scope)
    for output in outputs:
        # As in Spark, a log's column hides an alias of the same name.
        is_alias = words == [output.name.lower()] and not scope.has(output.name)
        if is_alias or words == _comparable(output.expression, scope):
            return _key(output, output.expression, tree, scope)
    raise InvalidInput(
        f"GROUP BY {item} is not selected, so the table's rows could not be told apart. "
        "Add it to the SELECT list, written the same way, or group by position (GROUP BY 1)."
    )


def _window_key(
    window: TextSpan, outputs: Sequence[Output], tree: exp.Select, scope: Scope
) -> GroupKey:
    for output in outputs:
        *owner, edge = _comparable(output.expression, scope)
        is_window = owner[:-1] in (["window"], _comparable(window, scope))
        if is_window and edge in ("start", "end"):
            reads = _reads(window, tree, scope)
            return GroupKey(output.name, f"{window}.{edge}", reads, is_column=False)
    raise InvalidInput(
        f"GROUP BY {window} is a struct, which cannot identify a row in a database. "
        "Add window.start to the SELECT list."
    )


def _key(output: Output, expression: TextSpan, tree: exp.Select, scope: Scope) -> GroupKey:
    if _aggregates(expression):
        raise InvalidInput(f"{expression} is an aggregate. Remove it from GROUP BY.")
    bare = expression.bare()
    if any(len(c.span) == len(bare) and c.name in functions.NESTING for c in calls(bare)):
        raise nested_key(str(expression))
    if isinstance(output.node, exp.Column):
        field = scope.resolve(output.node)
        if isinstance(field.type, ArrayType | StructType):
            raise nested_key(str(expression))
        return GroupKey(output.name, str(expression), field.path[:1], len(field.path) == 1)
    return GroupKey(output.name, str(expression), _reads(expression, tree, scope), is_column=False)


def _reads(span: TextSpan, tree: exp.Select, scope: Scope) -> tuple[str, ...]:
    for column in tree.find_all(exp.Column):
        if span.holds(offset_of(column)):
            scope.resolve(column)  # refuses an alias, which has no value in an event
    # By tokens, as the tree leaves out some arguments. One column too many does no harm.
    named = {word.lower() for word in _comparable(span, scope)}
    return tuple(name for name in scope.columns if name.lower() in named)


def _aggregates(span: TextSpan) -> bool:
    return any(call.name in functions.INCREMENTAL for call in calls(span))


def _comparable(span: TextSpan, scope: Scope) -> list[str]:
    """An expression's tokens, normalized for letter case, quoting and qualifier."""
    span, words = span.bare(), list[str]()
    for token, word in zip(span.tokens, span.words, strict=True):
        name = word if word[-1] in "'\"" else token.text.lower()
        qualifier = words[-2:] == [scope.alias.lower(), "."] and words[-3:-2] != ["."]
        if qualifier and scope.has(name):
            del words[-2:]
        words.append(name)
    return words
