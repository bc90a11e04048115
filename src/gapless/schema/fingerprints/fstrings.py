"""Spells f-strings as `ast.unparse` does in each version of Python. Nothing else differs."""

import ast
import copy
from collections.abc import Iterable
from enum import Enum, auto

_QUOTES = ("'", '"', '"""', "'''")


class Style(Enum):
    RUNNING = auto()
    """The style of this interpreter, which may be one that the others do not cover."""
    AVOIDS_BACKSLASHES = auto()
    """3.11."""
    REUSES_QUOTES = auto()
    """The first releases of 3.12."""
    ESCAPES_FORMATS = auto()
    """Later releases of 3.12, and the first of 3.13."""
    AVOIDS_QUOTES = auto()
    """The latest of 3.13."""
    DEFERS_ANNOTATIONS = auto()
    """3.14, which spells f-strings as the one before."""


def unparse(tree: ast.AST, style: Style, is_inside: bool = False) -> str:
    """Unparses a tree. `is_inside` says that it is an expression within an f-string."""
    is_plain = is_inside and style is Style.AVOIDS_BACKSLASHES

    class Spelling(ast.NodeTransformer):
        def visit_JoinedStr(self, node: ast.JoinedStr) -> ast.AST:
            parts = [(_part(each, style), isinstance(each, ast.Constant)) for each in node.values]
            text = _plain("".join(text for text, _ in parts)) if is_plain else _quoted(parts, style)
            return ast.Name(f"f{text}")

        def visit_Constant(self, node: ast.Constant) -> ast.AST:
            if is_plain and isinstance(node.value, str):
                return ast.Name((node.kind or "") + _plain(node.value))
            return node

    return ast.unparse(tree if style is Style.RUNNING else Spelling().visit(copy.deepcopy(tree)))


def _part(node: ast.AST, style: Style, is_format: bool = False) -> str:
    if isinstance(node, ast.JoinedStr):
        return "".join(_part(each, style, is_format) for each in node.values)
    if isinstance(node, ast.FormattedValue):
        text = unparse(node.value, style, is_inside=True)
        text = f"({text})" if isinstance(node.value, ast.Lambda | ast.IfExp) else text
        text = " " * text.startswith("{") + text
        text += f"!{chr(node.conversion)}" if node.conversion != -1 else ""
        text += f":{_part(node.format_spec, style, True)}" if node.format_spec else ""
        return f"{{{text}}}"
    text = str(vars(node)["value"]).replace("{", "{{").replace("}", "}}")
    if not is_format or style is Style.AVOIDS_BACKSLASHES:
        return text
    for special in "" if style is Style.REUSES_QUOTES else "\\'\"":
        text = text.replace(special, f"\\{special}")
    return text.replace("\n", "\\n")


def _quoted(parts: list[tuple[str, bool]], style: Style) -> str:
    """Quotes an f-string. Each part, a constant or an expression, narrows the choice of quotes."""
    escapes_all, quotes, pieces = style is Style.AVOIDS_BACKSLASHES, list(_QUOTES), []
    for text, is_constant in parts:
        if is_constant or escapes_all:
            text, fitting = _escaped(text, quotes, "" if is_constant else "\n\t")
            if set(fitting).isdisjoint(quotes):
                forced = (repr(f'"{t}')[2:-1] if c or escapes_all else t for t, c in parts)
                return f"'''{''.join(forced)}'''"
            quotes = fitting
        else:
            quotes = [quote for quote in quotes if len(quote) == 3 or "\n" not in text] or quotes
            if style in (Style.AVOIDS_QUOTES, Style.DEFERS_ANNOTATIONS):
                quotes = [quote for quote in quotes if quote not in text] or quotes
        pieces.append(text)
    return f"{quotes[0]}{''.join(pieces)}{quotes[0]}"


def _plain(text: str) -> str:
    text, quotes = _escaped(text, _QUOTES, "\n\t")
    return f"{quotes[0]}{text}{quotes[0]}"


def _escaped(text: str, quotes: Iterable[str], spared: str) -> tuple[str, list[str]]:
    """Returns the text as a literal has it, and the quotes that can enclose it, the best first."""
    escaped = "".join(
        c if c in spared or (c != "\\" and c.isprintable()) else c.encode("unicode_escape").decode()
        for c in text
    )
    fitting = [q for q in quotes if q not in escaped and (len(q) == 3 or "\n" not in escaped)]
    if not fitting:
        shown = repr(text)
        return shown[1:-1], [next((quote for quote in quotes if shown[0] in quote), shown[0])]
    fitting.sort(key=lambda quote: escaped.endswith(quote[0]))
    if escaped.endswith(fitting[0][0]):
        escaped = f"{escaped[:-1]}\\{escaped[-1]}"
    return escaped, fitting
