"""What other programs may rely on, as sets of names by their owner, and the file that pins them."""

import dataclasses
import inspect
import re

import click

from support import FIXTURES

FORMAT_1 = FIXTURES / "format1"
# Their keys are data, such as a vendor's metrics, or chisel's own notes.
_OPEN_ENDED = {"metrics", "counters", "tools", "request", "job", "packages"}


def pinned(name):
    """Each line of the file is an owner, a colon and its names. An owner may have several lines."""
    found = {}
    for line in (FORMAT_1 / f"{name}.txt").read_text().splitlines():
        owner, _, names = line.rpartition(":")
        found.setdefault(owner, set()).update(names.split())
    return found


def lacking(wanted, found):
    """A command's argument that was required may have become optional, as 1 to 1?."""
    found = {
        owner: names | {name[:-1] for name in names if re.fullmatch(r"\d\?", name)} for owner, names in found.items()
    }
    return {
        owner: names - found.get(owner, set())
        for owner, names in wanted.items()
        if not names <= found.get(owner, {None})
    }


def of_commands(program, group, hidden=()):
    context = click.Context(group)
    found = {}
    for name in (*group.list_commands(context), *hidden):
        parameters = group.get_command(context, name).params
        options = [one for one in parameters if isinstance(one, click.Option)]
        words = {word + "=" * (not one.is_flag) for one in options for word in (*one.opts, *one.secondary_opts)}
        arguments = [one for one in parameters if isinstance(one, click.Argument)]
        words |= {
            f"{place}{'*' if one.nargs < 0 else '' if one.required else '?'}" for place, one in enumerate(arguments, 1)
        }
        found[f"{program} {name}"] = words
    return found


def of_python(thing):
    if inspect.isclass(thing):
        fields = [field.name for field in dataclasses.fields(thing)] if dataclasses.is_dataclass(thing) else []
        bases = [f"({base.__name__})" for base in thing.__mro__[1:] if base.__module__.startswith("chisel")]
        return {*fields, *bases, *(name for name in vars(thing) if not name.startswith("_"))}
    names = set()
    for place, parameter in enumerate(inspect.signature(thing).parameters.values(), 1):
        if parameter.kind is parameter.VAR_KEYWORD:
            names |= parameter.annotation.__args__[0].__annotations__.keys()
        else:
            names.add(parameter.name if parameter.kind is parameter.KEYWORD_ONLY else f"{place}.{parameter.name}")
    return names


def of_schema(schema, root, prefix=""):
    """The paths to every property of a JSON schema."""
    if "$ref" in schema:
        target = root
        for step in schema["$ref"].split("/")[1:]:
            target = target[step]
        return of_schema(target, root, prefix)
    inner = [*schema.get("anyOf", ()), schema.get("items"), schema.get("additionalProperties")]
    paths = {path for one in inner if isinstance(one, dict) for path in of_schema(one, root, prefix)}
    for name, value in schema.get("properties", {}).items():
        paths |= {prefix + name, *of_schema(value, root, f"{prefix}{name}.")}
    return paths


def of_json(value, prefix=""):
    if isinstance(value, list):
        return {path for item in value for path in of_json(item, prefix)}
    if not isinstance(value, dict):
        return set()
    inner = (of_json(item, f"{prefix}{key}.") for key, item in value.items() if key not in _OPEN_ENDED)
    return {prefix + key for key in value}.union(*inner)
