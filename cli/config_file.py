"""`--config FILE`: a command's flags as the keys of a YAML file."""

import os
from pathlib import Path

import typer

from gangline.cli.options import duration
from gangline.errors import InvalidRequestError
from gangline.yamlfile import read_yaml


def load_config(context: typer.Context, path: Path | None) -> None:
    """Make the file's values the flags' defaults. A relative path starts from the file's folder."""
    if path is None:
        return
    file = read_yaml(path)
    options = {each.name or "": each for each in context.command.params if each.name != "config"}
    file.refuse_unknown(options)
    context.default_map = {}
    for key, value in file.fields.items():
        if options[key].multiple:
            context.default_map[key] = value = value if isinstance(value, list) else [value]
            if not all(isinstance(each, str) for each in value):
                raise InvalidRequestError(f"{file.locate(key)}: must be a list of values")
            continue
        if not isinstance(value, str):
            raise InvalidRequestError(f"{file.locate(key)}: must be one value")
        if options[key].metavar == "FILE":
            value = str(path.parent / os.path.expanduser(value))
        elif options[key].metavar == "TIME":
            duration(file.locate(key), value)
        try:
            options[key].process_value(context, value)
        except typer.BadParameter as error:
            raise InvalidRequestError(f"{file.locate(key)}: {error.message}") from None
        context.default_map[key] = value
