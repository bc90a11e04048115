"""Follows the imports in the project's code, also those that run only when a function does."""

import ast
import sys
from collections.abc import Iterable, Iterator

from gapless.schema.fingerprints import syntax
from gapless.schema.fingerprints.project import Namespace, ProjectCode, source_of

Targets = dict[str, list[tuple[Namespace, syntax.Path]]]


def within(node: ast.AST, namespace: Namespace, project: ProjectCode) -> Targets:
    """Resolves the names that a piece of code imports for itself to the project's modules."""
    found: Targets = {}
    for statement, alias in _aliases(ast.walk(node)):
        source, bound = source_of(statement, alias, namespace), _bound(alias)
        if (module := project.imported(source)) is None:
            continue
        if isinstance(statement, ast.ImportFrom):
            if alias.name not in vars(module):
                project.imported(f"{source}.{alias.name}")
            path = (alias.name,) if alias.name in vars(module) else ()
        else:
            module, path = module if alias.asname else sys.modules[bound], ()
        found.setdefault(bound, []).append((vars(module), path))
    return found


def by_call(node: ast.AST, namespace: Namespace, project: ProjectCode) -> Iterator[Namespace]:
    """Yields the project's modules that a piece of code looks up by a name in a string."""
    for each in ast.walk(node):
        match each:
            case ast.Call(func=called, args=[ast.Constant(value=str(name)), *_]):
                is_import = syntax.path_of(called)[-1:] in (("import_module",), ("__import__",))
                if is_import and (module := project.imported(name)):
                    yield vars(module)
            case ast.Subscript(value=ast.Attribute(attr="modules"), slice=ast.Name(id="__name__")):
                yield namespace


def origins(
    namespace: Namespace, name: str, project: ProjectCode
) -> tuple[list[tuple[Namespace, str]], list[str]]:
    """Returns the project's modules that a name was imported through, and its library names.

    A library's things are known as the code spells their import, which no version changes.
    """
    found, value = [(namespace, name)], namespace[name]
    libraries = []
    for at, known_as in found:
        body = project.tree(at).body
        for statement, alias in _aliases(syntax.in_scope(body)):
            if _bound(alias) not in (known_as, "*"):
                continue
            source = source_of(statement, alias, at)
            original = known_as if alias.name == "*" else alias.name
            module = sys.modules.get(source)
            if project.owns_module(module):
                is_known = any(vars(module) is each for each, _ in found)
                if not is_known and vars(module).get(original, found) is value:
                    found.append((vars(module), original))
            elif alias.name != "*" and not syntax.assigns(known_as, body):
                libraries.append(_spelled(statement, alias, source))
    return found, sorted(set(libraries))


def _aliases(nodes: Iterable[ast.AST]) -> Iterator[tuple[ast.Import | ast.ImportFrom, ast.alias]]:
    for node in nodes:
        if isinstance(node, ast.Import | ast.ImportFrom):
            yield from ((node, alias) for alias in node.names)


def _spelled(statement: ast.Import | ast.ImportFrom, alias: ast.alias, source: str) -> str:
    if isinstance(statement, ast.ImportFrom):
        return f"{source}.{alias.name}"
    return source if alias.asname else _bound(alias)


def _bound(alias: ast.alias) -> str:
    return alias.asname or alias.name.partition(".")[0]
