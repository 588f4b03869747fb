"""Static analysis of the tables that a function can write to, on any branch."""

import annotationlib
import ast
import inspect
import re
import textwrap
import typing
from functools import cache
from importlib import import_module
from types import FunctionType, ModuleType

from werkzeug.local import LocalProxy

_WRITE = re.compile(r"(?:INSERT(?: OR \w+)? INTO|REPLACE INTO|(?<!DO )UPDATE|DELETE FROM) (\w*)")


def find_written_tables(function, *roots):
    """Return the tables that `function` can write. `roots` give the types of attributes such as `.jobs`."""
    attribute_types = {
        name: type(value) for root in roots for name, value in vars(root).items() if _is_project_object(type(value))
    }
    tables, seen, pending = set(), set(), [function]
    while pending:
        if (function := pending.pop()) in seen:
            continue
        seen.add(function)
        scope = _Scope(function, attribute_types)
        for node in _list_nodes(function):
            if isinstance(node, ast.Constant) and isinstance(node.value, str):
                tables |= {table or "?" for table in _WRITE.findall(node.value)}
            pending += [each for each in scope.resolve_node(node) if isinstance(each, FunctionType)]
    return tables


class _Scope:
    """What each expression of a function may be: functions, modules, or classes that stand for their instances."""

    def __init__(self, function, attribute_types):
        self.attribute_types = attribute_types
        self.names = {name: _filter_project_objects([value]) for name, value in function.__globals__.items()}
        self.names["self"] = self.names.get(function.__qualname__.partition(".")[0], [])
        self.names |= {name: _get_hint_types(hint) for name, hint in _get_annotations(function).items()}
        for node in _list_nodes(function):
            match node:
                case ast.ImportFrom(module=module, names=names) if module.startswith("plantmap.app"):
                    self.names |= {
                        each.name: _filter_project_objects([getattr(import_module(module), each.name)])
                        for each in names
                    }
                case (
                    ast.Assign(targets=[target], value=value)
                    | ast.NamedExpr(target=target, value=value)
                    | ast.For(target=target, iter=value)
                    | ast.comprehension(target=target, iter=value)
                ):
                    self._bind(target, value)

    def _bind(self, target, value):
        if isinstance(target, ast.Tuple) and isinstance(value, ast.Tuple):
            for pair in zip(target.elts, value.elts, strict=False):
                self._bind(*pair)
        elif isinstance(target, ast.Name):
            self.names[target.id] = self.names.get(target.id, []) + self.resolve_node(value)

    def resolve_node(self, node):
        match node:
            case ast.Name(id=name):
                return self.names.get(name, [])
            case ast.Attribute(value=value, attr=name):
                owners = self.resolve_node(value)
                members = _filter_project_objects(getattr(owner, name, None) for owner in owners)
                return members or _filter_project_objects([self.attribute_types.get(name)] if owners else [])
            case ast.Call(func=called):
                results = (_get_annotations(each).get("return", each) for each in self.resolve_node(called))
                return [kind for result in results for kind in _get_hint_types(result)]
            case ast.Subscript() | ast.BoolOp() | ast.IfExp():
                return [each for part in ast.iter_child_nodes(node) for each in self.resolve_node(part)]
        return []


@cache
def _list_nodes(function):
    return list(ast.walk(ast.parse(textwrap.dedent(inspect.getsource(function)))))


def _get_annotations(value):
    """A name that is imported only for type checking stays a forward reference."""
    return annotationlib.get_annotations(value, format=annotationlib.Format.FORWARDREF) if callable(value) else {}


def _get_hint_types(hint):
    return _filter_project_objects([hint, *typing.get_args(hint)])


def _filter_project_objects(things):
    """A registry, such as the list of pages, stands for its members."""
    found = []
    for thing in things:
        if isinstance(thing, LocalProxy):
            continue
        if isinstance(thing, dict | list | tuple):
            found += _filter_project_objects(thing.values() if isinstance(thing, dict) else thing)
        elif _is_project_object(thing := inspect.unwrap(thing.fget if isinstance(thing, property) else thing)):
            found.append(thing)
    return found


def _is_project_object(thing):
    if isinstance(thing, FunctionType):  # but not a dataclass's generated methods, or a lambda, which has no source
        if thing.__code__.co_filename.startswith("<") or thing.__name__ == "<lambda>":
            return False
    elif not isinstance(thing, type | ModuleType):
        return False
    return (thing.__name__ if isinstance(thing, ModuleType) else thing.__module__).startswith("plantmap.app")
