"""A query as its author wrote it, and spans of that text.

SQL for Spark is spliced from these spans and never generated from a syntax tree: a round trip
through a tree can change a cast, a literal's type, a date format or a subscript.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Self, TypeAlias

from sqlglot import Dialect, exp
from sqlglot.errors import ParseError, SqlglotError
from sqlglot.tokenizer_core import Token, TokenType

from gapless.core.limits.sql import check_text, check_tokens, check_tree
from gapless.errors import InvalidInput

_OPENING = (TokenType.L_PAREN, TokenType.L_BRACKET)
_CLOSING = (TokenType.R_PAREN, TokenType.R_BRACKET)

Edit: TypeAlias = "tuple[int, int, str]"
"""Replaces the characters from one offset up to another."""


@dataclass(frozen=True)
class TextSpan:
    """A run of tokens of `source`."""

    source: str = field(repr=False)
    tokens: tuple[Token, ...]

    def __len__(self) -> int:
        return len(self.tokens)

    def __getitem__(self, part: slice) -> Self:
        return type(self)(self.source, self.tokens[part])

    def __str__(self) -> str:
        return self.source[self.start : self.end] if self.tokens else ""

    @property
    def start(self) -> int:
        return self.tokens[0].start

    @property
    def end(self) -> int:
        return self.tokens[-1].end + 1

    @property
    def words(self) -> list[str]:
        """The tokens as they were typed, without the white space and comments between them."""
        typed = (self.source[token.start : token.end + 1] for token in self.tokens)
        return [word if set(word) & set("'\"`") else " ".join(word.split()) for word in typed]

    def holds(self, offset: int) -> bool:
        return bool(self.tokens) and self.start <= offset < self.end

    def starts_with(self, word: str) -> bool:
        return bool(self.tokens) and self[:1].words[0].upper() == word

    def outermost(self) -> Iterator[tuple[int, Token]]:
        """The tokens outside all brackets, with their indexes. The brackets are among them."""
        depth = 0
        for index, token in enumerate(self.tokens):
            depth -= token.token_type in _CLOSING
            if depth == 0:
                yield index, token
            depth += token.token_type in _OPENING

    def find(self, *kinds: TokenType) -> int:
        """The index of the first such keyword outside brackets, or else the length."""
        for index, token in self.outermost():
            before = self.tokens[index - 1].token_type if index else None
            is_operator = token.token_type == TokenType.FROM and before == TokenType.DISTINCT
            is_name = before in (TokenType.DOT, TokenType.ALIAS)
            if token.token_type in kinds and not (is_operator or is_name):
                return index
        return len(self)

    def split(self) -> list[Self]:
        """The parts of a comma-separated list."""
        commas = [i for i, token in self.outermost() if token.token_type == TokenType.COMMA]
        bounds = zip([-1, *commas], [*commas, len(self)], strict=True)
        return [self[after + 1 : until] for after, until in bounds if until > after + 1]

    def bracketed(self) -> Self:
        """What the opening bracket, which is the first token, encloses."""
        return self[1 : next(i for i, token in self.outermost() if token.token_type in _CLOSING)]

    def bare(self) -> Self:
        """The span without parentheses around the whole of it."""
        if self.starts_with("(") and len(self.bracketed()) == len(self) - 2:
            return self[1:-1].bare()
        return self

    def replaced_by(self, text: str) -> Edit:
        return self.start, self.end, text

    def edited(self, edits: Iterable[Edit]) -> str:
        """The text after these edits. An edit inside another one is dropped with its text."""
        pieces, done = [], self.start
        for start, end, text in sorted(edits, key=lambda edit: (edit[0], -edit[1])):
            if start >= done:
                pieces += [self.source[done:start], text]
                done = end
        return "".join([*pieces, self.source[done : self.end]])


@dataclass(frozen=True)
class Call:
    """`name([DISTINCT] arguments) [FILTER (WHERE ...)]`."""

    span: TextSpan
    name: str
    distinct: bool
    arguments: tuple[TextSpan, ...]
    filter: str
    """The whole FILTER clause, or nothing."""
    windowed: bool


def calls(span: TextSpan) -> Iterator[Call]:
    """Every word followed by a parenthesis, under the name that Spark will look up."""
    for index, token in enumerate(span.tokens[:-1]):
        if span.tokens[index + 1].token_type != TokenType.L_PAREN:
            continue
        inside = span[index + 1 :].bracketed()
        close = end = index + len(inside) + 3
        if span[end:].starts_with("FILTER") and span[end + 1 :].starts_with("("):
            end += len(span[end + 1 :].bracketed()) + 3
        distinct = inside.starts_with("DISTINCT")
        arguments = inside[1:] if distinct or inside.starts_with("ALL") else inside
        after = end + 2 if span[end + 1 :].starts_with("NULLS") else end
        yield Call(
            span[index:end],
            token.text.lower(),
            distinct,
            tuple(arguments.split()),
            filter=str(span[close:end]),
            windowed=span[after:].starts_with("OVER"),
        )


def offset_of(node: exp.Expr) -> int:
    """Where the node's first name stands in the text, or -1 if it has none."""
    return min((n.meta["start"] for n in node.walk() if "start" in n.meta), default=-1)


def parse(text: str) -> tuple[TextSpan, exp.Query]:
    """The one query in the text, as tokens and as a tree."""
    check_text(text := text.removeprefix("\ufeff"))
    spark = Dialect.get_or_raise("spark")
    try:
        check_tokens(tokens := spark.tokenize(text))
        _name_windows(tokens)
        words = tuple(token for token in tokens if token.token_type != TokenType.SEMICOLON)
        if not words or words[0].text.upper() not in ("SELECT", "WITH", "("):
            raise InvalidInput("A projection is one SELECT over a log. Start it with SELECT.")
        parsed = spark.parser().parse(tokens, text)
    except SqlglotError as error:
        raise InvalidInput(_syntax_error(error)) from error
    trees = [tree for tree in parsed if tree and not isinstance(tree, exp.Semicolon)]
    if len(trees) != 1 or not isinstance(trees[0], exp.Query):
        raise InvalidInput("A projection is exactly one SELECT. Give each query a file of its own.")
    check_tree(trees[0])
    return TextSpan(text, words), trees[0]


def tokenized(text: str) -> TextSpan:
    """Tokenizes text that was made from a query that `parse` has accepted."""
    return TextSpan(text, tuple(Dialect.get_or_raise("spark").tokenize(text)))


def _name_windows(tokens: list[Token]) -> None:
    """To Spark `window` is a function and a column, except in `WINDOW name AS (...)`."""
    for index, token in enumerate(tokens):
        following = [each.token_type for each in tokens[index + 2 : index + 4]]
        is_clause = following == [TokenType.ALIAS, TokenType.L_PAREN]
        if token.token_type == TokenType.WINDOW and not is_clause:
            token.token_type = TokenType.VAR


def _syntax_error(error: SqlglotError) -> str:
    if not isinstance(error, ParseError) or not error.errors:
        return "The query is not valid Spark SQL. Look for a quote or comment that is never closed."
    first = error.errors[0]
    return (
        f"The query is not valid Spark SQL at line {first['line']}, near {first['highlight']!r}. "
        "Check the syntax there; a name with spaces or punctuation goes in `backticks`."
    )
