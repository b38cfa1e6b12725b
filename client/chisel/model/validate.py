"""Checks values from outside against their declared types: settings, Python arguments and stored records.

This uses msgspec because every run passes through here, and importing pydantic takes about ten times as long.
"""

from typing import Any, TypeVar, cast

from chisel.errors import UsageError
from chisel.model.codec import Json

_Record = TypeVar("_Record")


def decode(value: object, kind: Any, name: str) -> Any:
    """Returns JSON data as a value of that type. Unknown keys are ignored, since later versions may add some.

    Raises ValueError with the path of the wrong value, which starts with `name`.
    """
    import msgspec

    try:
        return msgspec.convert(value, kind)
    except (msgspec.ValidationError, OverflowError) as error:
        problem, _, path = str(error).partition(" - at `$")
        raise ValueError(f"{name}{path.removesuffix('`')}: {problem[0].lower()}{problem[1:]}") from None


def record(data: Json, kind: type[_Record], name: str | None = None) -> _Record:
    return cast(_Record, decode(data, kind, name or kind.__name__))


def setting(value: object, kind: Any, name: str) -> Any:
    """Checks one value that the user gave. The message leaves the value out, since it may be a secret."""
    try:
        return decode(value, kind, name)
    except ValueError as error:
        raise UsageError(f"A value has the wrong type. {error}.", "Correct it, or leave it out.") from None


def settings(table: object, types: dict[str, Any], where: str) -> Json:
    """Checks a table of settings. An unknown key is an error, so that a misspelt setting is never ignored."""
    if not isinstance(table, dict):
        raise UsageError(f"{where} must hold names with values.", f"The names are: {', '.join(types)}.")
    for key in table:
        if key not in types:
            import difflib

            close = difflib.get_close_matches(str(key), types, n=1)
            hint = f"Did you mean {close[0]}?" if close else f"The settings there are: {', '.join(types)}."
            raise UsageError(f"Unknown setting {key!r} in {where}.", hint)
    return {key: setting(value, types[key], f"{key} in {where}") for key, value in table.items()}
