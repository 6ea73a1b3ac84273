"""Read a YAML job file and combine it with command-line flags."""

import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from gangline.errors import InvalidRequestError
from gangline.spec.fields import Kind, names_of
from gangline.spec.model import parse_spec
from gangline.spec.paths import with_absolute_paths
from gangline.yamlfile import read_yaml

_MAX_LINE = 128 << 10  # shlex takes quadratic time over a word
_SHELL_OPERATORS = {"|", "||", "&&", "&", ";", ">", ">>", "<", "2>", "2>&1"}


def read_job(path: Path, overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Return the file's fields, validated, with the flags in `overrides` applied.

    A flag replaces the file's value, except that a repeatable flag is combined with it.
    """
    file = read_yaml(path)
    fields = {**file.fields, **overrides}
    for key in names_of(Kind.MAPPING):
        if isinstance(file.fields.get(key), dict):
            fields[key] = {**file.fields[key], **overrides.get(key, {})}
    for key in overrides.keys() & file.fields.keys() & names_of(Kind.LIST, Kind.ID_LIST):
        from_file = file.fields[key]
        from_file = (
            from_file.split(",")
            if key in names_of(Kind.ID_LIST) and isinstance(from_file, str)
            else from_file
        )
        fields[key] = [
            *overrides[key],
            *(from_file if isinstance(from_file, list) else [from_file]),
        ]
    if isinstance(fields.get("command"), str):
        fields["command"] = _split(fields["command"], file.locate("command"))
    fields = with_absolute_paths(fields, expand_home=True)
    spec = parse_spec(fields, lambda key: key if key in overrides else file.locate(key))
    return spec.model_dump(exclude_unset=True)


def _split(command: str, where: str) -> list[str]:
    """Split a command into words as a shell would.

    The command will not run in a shell, so refuse pipes, redirections and other shell operators.
    """
    if len(command) > _MAX_LINE:
        raise InvalidRequestError(f"{where}: this is over 128 KiB; write it as a list of words")
    line = command.strip().replace("\\\n", "")
    try:
        words = shlex.split(line)
        # This lexer keeps the quotes, so that a quoted `|` is not mistaken for an operator.
        lexer = shlex.shlex(line, posix=False)
        lexer.whitespace_split, lexer.commenters, lexer.whitespace = True, "", " \t"
        needs_shell = any(
            word in _SHELL_OPERATORS or ("\n" in word and not {"'", '"'} & set(word))
            for word in lexer
        )
    except ValueError as error:
        raise InvalidRequestError(f"{where}: {str(error).lower()}") from None
    if needs_shell:
        raise InvalidRequestError(f"{where}: this needs a shell; write it as [sh, -c, '…']")
    return words
