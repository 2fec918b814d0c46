"""Cutting a kernel and what it needs out of a Python file, so that the rest of the file is not run."""

import ast
import builtins
import linecache
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Definition:
    file: str
    text: str
    name: str
    statements: list[ast.stmt]  # in the file's order, on their own lines
    missing: set[str]  # names that these read and nothing defines

    def run(self, module: str) -> Any:
        file = f"<logged>/{self.file}"
        linecache.cache[file] = len(self.text), None, self.text.splitlines(keepends=True), file
        scope: dict[str, Any] = {"__name__": module}
        exec(PRELUDE, scope)
        exec(compile(ast.Module(self.statements, []), file, "exec"), scope)
        return scope[self.name]


# A lone function comes with no imports. These are the ones that it can be assumed to have had.
PRELUDE = "import torch, triton, triton.language as tl"


def definition_of(name: str, line: int, file: str, text: str, *, bare: bool = False) -> Definition | None:
    """The function whose decorators start on `line`. If `bare`, it is left with `@triton.jit` alone."""
    module = ast.parse(text)
    functions = (node for node in ast.walk(module) if isinstance(node, ast.FunctionDef) and node.name == name)
    function = next((f for f in functions if _first_line(f) <= line <= f.lineno), None)
    if function is None:
        return None
    if bare:
        decorators = function.decorator_list
        function.decorator_list = [node if "jit" in ast.unparse(node) else _nothing(node) for node in decorators]
    known = {*dir(builtins), "__file__", *_bound(ast.parse(PRELUDE))}
    chosen: list[ast.stmt] = [function]
    missing: set[str] = set()
    for statement in chosen:
        for wanted in sorted(_read(statement) - {name}):
            binders = [other for other in module.body if wanted in _bound(other)]
            chosen += [binder for binder in binders if binder not in chosen]
            missing |= set() if binders or wanted in known else {wanted}
    return Definition(file, text, name, sorted(chosen, key=lambda statement: statement.lineno), missing)


def _first_line(function: ast.FunctionDef) -> int:
    return function.decorator_list[0].lineno if function.decorator_list else function.lineno


def _nothing(decorator: ast.expr) -> ast.expr:
    """In a decorator's place, since a function starts on the line of its first."""
    identity = ast.parse("lambda function: function", mode="eval").body
    for node in ast.walk(identity):
        ast.copy_location(node, decorator)
    return identity


def _bound(node: ast.AST) -> set[str]:
    if isinstance(node, ast.FunctionDef | ast.ClassDef):
        return {node.name}
    if isinstance(node, ast.alias):
        return {node.asname or node.name.partition(".")[0]}
    if isinstance(node, ast.Name):
        return {node.id} if isinstance(node.ctx, ast.Store) else set()
    if isinstance(node, ast.comprehension | ast.Lambda | ast.For | ast.While | ast.With):
        return set()
    return {name for child in ast.iter_child_nodes(node) for name in _bound(child)}


def _read(statement: ast.stmt) -> set[str]:
    nodes = list(ast.walk(statement))
    names = [node for node in nodes if isinstance(node, ast.Name)]
    own = {node.arg for node in nodes if isinstance(node, ast.arg)}
    own |= {node.id for node in names if isinstance(node.ctx, ast.Store)}
    return {node.id for node in names if isinstance(node.ctx, ast.Load)} - own
