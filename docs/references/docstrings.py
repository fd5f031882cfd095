"""This module reads the docstrings that follow assignments, which Python does not keep."""

import ast
import inspect
from itertools import pairwise
from types import ModuleType


def of_attributes(owner: type | ModuleType) -> dict[str, str]:
    """Return the docstring of each attribute of a class or a module that has one."""
    body = ast.parse(inspect.getsource(owner)).body
    if isinstance(definition := body[0], ast.ClassDef):
        body = definition.body
    found = {}
    for assignment, following in pairwise(body):
        match assignment, following:
            case (
                ast.AnnAssign(target=ast.Name(name)) | ast.Assign(targets=[ast.Name(name)]),
                ast.Expr(ast.Constant(str(text))),
            ):
                found[name] = inspect.cleandoc(text).rstrip()
    return found
