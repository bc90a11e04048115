"""Refuses queries that are too large, for projections and `gapless query` alike."""

from collections.abc import Iterable
from itertools import accumulate

from sqlglot import exp
from sqlglot.tokenizer_core import Token, TokenType

from gapless.core import limits
from gapless.errors import InvalidInput

_STEPS = {
    **dict.fromkeys((TokenType.L_PAREN, TokenType.L_BRACKET, TokenType.CASE), 1),
    **dict.fromkeys((TokenType.R_PAREN, TokenType.R_BRACKET, TokenType.END), -1),
}


def check_text(text: str) -> None:
    if len(text) > limits.QUERY_CHARACTERS:
        raise InvalidInput(
            f"The query has more than {limits.QUERY_CHARACTERS:,} characters. Shorten it."
        )


def check_tokens(tokens: Iterable[Token]) -> None:
    """Limits nesting before the parser runs out of stack and reports that as a syntax error."""
    depths = accumulate(_STEPS.get(token.token_type, 0) for token in tokens)
    if max(depths, default=0) > limits.QUERY_BRACKETS:
        raise InvalidInput(
            f"The query nests brackets and CASE more than {limits.QUERY_BRACKETS} deep. Flatten it."
        )


def check_tree(tree: exp.Expr) -> None:
    """Limits the depth of the syntax tree, in which each operator of a chain is one level."""
    if limits.is_deeper(tree, limits.QUERY_DEPTH, lambda node: node.iter_expressions()):
        raise InvalidInput(
            f"The query chains more than {limits.QUERY_DEPTH} operators. Write IN (...) for many "
            "ORs, or group the terms in parentheses."
        )
