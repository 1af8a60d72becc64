"""Lists the public surface, one fact to a line: commands, Python names, JSON fields, routes and variables.

Before a release, commit the output of `python -m tests.surface.listing` as `releases/VERSION.txt`. Never edit
or remove one that was released. No line names an internal module or class, so those may move.
"""

import ast
import dataclasses
import inspect
import re
import tempfile
import types
import typing
from functools import cache
from pathlib import Path

import click
from pydantic import BaseModel

import opfarm
from opfarm import cli
from opfarm.web.server import create_app

REQUIRES = " requires "
_ROOT = Path(__file__).parents[2]
_PUBLIC = {getattr(opfarm, name): name for name in opfarm.__all__}


def commands(command=cli.opfarm, name="opfarm"):
    yield f"cli {name}"
    context = click.Context(command)
    parameters = command.get_params(context)
    for position, argument in enumerate(p for p in parameters if isinstance(p, click.Argument)):
        yield f"cli {name} takes argument {position}"
        if argument.required:
            yield f"cli {name}{REQUIRES}argument {position}"
    for option in (p for p in parameters if isinstance(p, click.Option)):
        for flag in (*option.opts, *option.secondary_opts):
            yield f"cli {name} takes {flag}{'' if option.is_flag else ' VALUE'}"
            if option.multiple:
                yield f"cli {name} takes {flag} many times"
            yield from (f"cli {name} takes {flag} {choice}" for choice in getattr(option.type, "choices", ()))
        if option.required:
            yield f"cli {name}{REQUIRES}{max(option.opts, key=len)}"
    if isinstance(command, click.Group):
        for child in command.list_commands(context):
            yield from commands(command.get_command(context, child), f"{name} {child}")


def _is_ours(kind):
    return inspect.isclass(kind) and kind.__module__.startswith("opfarm")


@cache
def _names_in(module):
    """With those that it imports only for the type checker."""
    names = dict(vars(module))
    for node in ast.parse(inspect.getsource(module)).body:
        if isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING":
            exec(compile(ast.Module(node.body, []), module.__name__, "exec"), names)
    return names


def _resolved(annotation, owner):
    text = getattr(annotation, "__forward_arg__", annotation)
    return eval(text, _names_in(inspect.getmodule(owner))) if isinstance(text, str) else annotation


def _members(kind):
    """The attributes of a record, with their types."""
    if issubclass(kind, BaseModel):
        members = {name: field.annotation for name, field in kind.model_fields.items()}
    elif dataclasses.is_dataclass(kind):
        members = {field.name: field.type for field in dataclasses.fields(kind)}
    else:
        members = dict(getattr(kind, "__annotations__", {}))
    for base in filter(_is_ours, kind.__mro__):
        for name, value in vars(base).items():
            if isinstance(value, property):
                members.setdefault(name, value.fget.__annotations__.get("return"))
    return {name: _resolved(each, kind) for name, each in members.items() if not name.startswith("_")}


def attributes(kind, path, above=()):
    if inspect.isclass(kind) and kind in _PUBLIC and path != f"python {_PUBLIC[kind]}":
        yield f"{path} is {_PUBLIC[kind]}"
    elif _is_ours(kind) and kind not in above:
        for name, member in _members(kind).items():
            yield f"{path}.{name}"
            yield from attributes(member, f"{path}.{name}", (*above, kind))
    elif typing.get_origin(kind) is typing.Literal:
        yield from (f"{path} may be {value}" for value in typing.get_args(kind))
    else:
        is_union = typing.get_origin(kind) in (typing.Union, types.UnionType, typing.Annotated)
        for inner in typing.get_args(kind):
            yield from attributes(inner, path if is_union else f"{path}[]", above)


def signature(function, name):
    path = f"python {name}()"
    yield path
    found = inspect.signature(function)
    for position, parameter in enumerate(found.parameters.values()):
        if parameter.kind is parameter.VAR_KEYWORD:
            for keywords in typing.get_args(_resolved(parameter.annotation, function)):
                yield from (f"{path} takes {keyword}=" for keyword in keywords.__annotations__)
            continue
        if parameter.kind is not parameter.KEYWORD_ONLY:
            yield f"{path} takes {parameter.name} at {position}"
        if parameter.kind is not parameter.VAR_POSITIONAL:
            yield f"{path} takes {parameter.name}="
            if parameter.default is parameter.empty:
                yield f"{path}{REQUIRES}{parameter.name}"
    yield from attributes(_resolved(found.return_annotation, function), path)


def methods(instance, name):
    for key in (key for key in dir(instance) if not key.startswith("_")):
        member = getattr(instance, key)
        yield f"python {name}.{key}"
        if inspect.ismethod(member):
            yield from signature(member, f"{name}.{key}")
        elif _is_ours(type(member)):
            if callable(member):
                yield from signature(member.__call__, f"{name}.{key}")
            yield from methods(member, f"{name}.{key}")


def python_names(farm):
    for public, name in _PUBLIC.items():
        yield f"python {name}"
        if inspect.isfunction(public) or name in ("Farm", "OpfarmError"):
            yield from signature(public, name)
        if inspect.isclass(public):
            yield from attributes(public, f"python {name}")
            yield from (
                f"python {name} is a {_PUBLIC[base]}" for base in public.__mro__[1:] if base in _PUBLIC
            )
    yield from methods(farm, "Farm")


def json_fields(schema, path, schemas, *, sent=False, above=()):
    """`sent` is for what a client sends, where a field that becomes required breaks it."""
    if reference := schema.get("$ref", "").rpartition("/")[2]:
        name = reference.removesuffix("-Output").removesuffix("-Input")
        if name in _PUBLIC.values() and not sent and path != f"json {name} ":
            yield f"{path} is {name}"
        elif reference not in above:
            yield from json_fields(schemas[reference], path, schemas, sent=sent, above=(*above, reference))
        return
    children = [(each, path) for key in ("anyOf", "oneOf", "allOf") for each in schema.get(key, ())]
    children += [(schema[key], f"{path}[]") for key in ("items", "additionalProperties") if key in schema]
    for name, each in schema.get("properties", {}).items():
        yield f"{path}.{name}"
        children.append((each, f"{path}.{name}"))
    if sent:
        yield from (f"{path}{REQUIRES}{name}" for name in schema.get("required", ()))
        yield from [path] if "properties" in schema else []
    yield from (f"{path} may be {value}" for value in schema.get("enum", ()))
    for child, below in children:
        if isinstance(child, dict):
            yield from json_fields(child, below, schemas, sent=sent, above=above)


def routes(app):
    document = app.openapi()
    schemas = document["components"]["schemas"]
    for name in set(_PUBLIC.values()):
        for key in {name, f"{name}-Output"} & set(schemas):
            yield from json_fields({"$ref": key}, f"json {name} ", schemas)
    for url, operations in document["paths"].items():
        for method, operation in operations.items():
            path = f"http {method.upper()} {url}"
            yield path
            for parameter in operation.get("parameters", ()):
                yield f"{path} takes {parameter['name']}"
                yield from json_fields(parameter["schema"], f"{path} takes {parameter['name']}", schemas)
                if parameter.get("required"):
                    yield f"{path}{REQUIRES}{parameter['name']}"
            for body in operation.get("requestBody", {}).get("content", {}).values():
                yield from json_fields(body.get("schema", {}), f"{path} body", schemas, sent=True)
            for status, answer in operation["responses"].items():
                for body in answer.get("content", {}).values() if status.startswith("2") else ():
                    yield from json_fields(body.get("schema", {}), f"{path} {status} ", schemas)


def variables():
    folders = [_ROOT / name for name in ("protocol", "agent", "orchestrator")]
    source = "".join(path.read_text() for folder in folders for path in folder.rglob("*.py"))
    return {f"environment {name}" for name in re.findall(r"\bOPFARM_[A-Z_]*[A-Z]\b", source)}


def surface():
    with tempfile.TemporaryDirectory() as home, opfarm.Farm(home) as farm:
        return {*commands(), *python_names(farm), *routes(create_app(None)), *variables()}


if __name__ == "__main__":
    print("\n".join(sorted(surface())))
