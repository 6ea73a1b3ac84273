"""The `gangline` command."""

import io
import os
import sys

from gangline.cli.commands import submit
from gangline.cli.render.stderr import say
from gangline.errors import GanglineError, InvalidRequestError
from gangline.spec.reserved_env import STEPS_FOLDER


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        _dispatch(sys.argv[1:])
    except GanglineError as error:
        say(str(error))
        sys.exit(2 if isinstance(error, InvalidRequestError) else 1)
    except KeyboardInterrupt:
        sys.exit(130)
    except BrokenPipeError:
        os._exit(141)


def _dispatch(arguments: list[str]) -> None:
    if arguments and arguments[0] in submit.COMMANDS:
        # The arguments after `--` are the job's command, so our parsers must not see them.
        cut = arguments.index("--") if "--" in arguments else len(arguments)
        sys.exit(submit.submit_or_run(arguments[0], arguments[1:cut], arguments[cut + 1 :]))
    if arguments[:1] == ["step"] and (folder := os.environ.get(STEPS_FOLDER)):
        # The job's own `gangline` takes steps, but an activated virtualenv puts this one first.
        os.execv("/bin/sh", ["sh", f"{folder}/bin/gangline", *arguments])
    from gangline.cli.app import app

    app(arguments, prog_name="gangline")
