"""Print what the Gangline that this Python has installed offers to programs, one entry to a line.

With --add, add the entries to promised.txt instead. The script also runs under the Python of an
earlier release, so it imports nothing from the tests and knows each release's module paths.
"""

import argparse
import contextlib
import dataclasses
import dis
import importlib
import importlib.metadata
import importlib.util
import inspect
import json
import os
import re
import subprocess
import sys
import tempfile
import time
import typing
import urllib.request
from pathlib import Path

LIST = Path(__file__).with_name("promised.txt")
GANGLINE = [sys.executable, "-P", "-m", "gangline.cli"]
TIMEOUT_S = 120

# Where these internals are now, and where they were in each release.
JOB_RECORD_MODULES = ("gangline.framework.core.state.jobs", "gangline.framework.core.jobs")
MESSAGE_MODULES = ("gangline.protocol.executor_messages", "gangline.messages")

EXPORTING_MODULES = ("gangline", "gangline.client", "gangline.discovery", "gangline.errors")
# Installed scripts, running executors or the docs name these.
NAMED_MODULES = (
    "gangline._pymesos",
    "gangline.cli.main",
    "gangline.client",
    "gangline.discovery.probes",
    "gangline.discovery.probes.__main__",
    "gangline.discovery.probes.monitor",
    "gangline.errors",
    "gangline.executor",
    "gangline.executor.__main__",
    "gangline.localcluster",
    "gangline.localcluster.__main__",
)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--add", action="store_true", help=f"add the entries to {LIST.name}")
    add = parser.parse_args().add
    entries = installed_entries()
    if add:
        LIST.write_text(as_text(entries | set(LIST.read_text().splitlines())))
    else:
        print(as_text(entries), end="")


def as_text(entries):
    return "".join(f"{entry}\n" for entry in sorted(entries))


def installed_entries():
    job_file = json.loads(output_of("schema"))
    with standalone_server() as ask:
        return {
            *commands(),
            *schema_fields("job-file ", job_file, job_file),
            *job_defaults(job_file),
            *exported_names(),
            *module_paths(),
            *stored_records(),
            *executor_messages(),
            *routes(json.loads(ask("/v1/openapi.json"))),
            *rank_variables(ask, enum_values(job_file["properties"]["launcher"])),
        }


def output_of(*arguments):
    return subprocess.check_output([*GANGLINE, *arguments], text=True, timeout=TIMEOUT_S)


def commands():
    import typer

    from gangline.cli.app import app

    yield from typer_command("command gangline", typer.main.get_command(app))


def typer_command(name, command):
    yield name
    arguments = [each for each in command.params if each.param_type_name == "argument"]
    for position, argument in enumerate(arguments, 1):
        yield f"{name} argument {position}"
        if not argument.required:
            yield f"{name} argument {position} is optional"
        if argument.nargs == -1:
            yield f"{name} argument {position} may be repeated"
    hints = typing.get_type_hints(command.callback) if command.callback else {}
    for option in (each for each in command.params if each.param_type_name == "option"):
        for flag in (*option.opts, *option.secondary_opts):
            usage = f"{name} {flag}" if option.is_flag else f"{name} {flag} VALUE"
            yield usage
            yield from type_fields(usage, hints.get(option.name))
    for word, subcommand in getattr(command, "commands", {}).items():
        if name == "command gangline" and word in ("submit", "run"):
            yield from argparse_command(f"{name} {word}", output_of(word, "--help"))
        else:
            yield from typer_command(f"{name} {word}", subcommand)


def argparse_command(name, help_text):
    """Typer has only a copy of these commands' flags, so read the help of the real parser."""
    yield name
    if "positional arguments:" in help_text:
        yield f"{name} argument 1"
    options = help_text.partition("\noptions:\n")[2].partition("\n\n")[0]
    for spellings in re.findall(r"(?m)^  (-.*?)(?:  |$)", options):
        value = " VALUE" if " " in spellings.split(", ")[-1] else ""
        yield from (f"{name} {each.split()[0]}{value}" for each in spellings.split(", "))


def routes(document):
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            name = f"route {method.upper()} {re.sub(r'{[^}]*}', 'ID', path)}"
            yield name
            query = [each for each in operation.get("parameters", ()) if each["in"] == "query"]
            parameters = {
                "properties": {each["name"]: each["schema"] for each in query},
                "required": [each["name"] for each in query if each.get("required")],
            }
            yield from schema_fields(f"{name} query ", parameters, document)
            for media_type, body in operation.get("requestBody", {}).get("content", {}).items():
                yield f"{name} takes {media_type}"
                yield from schema_fields(f"{name} request ", body.get("schema", {}), document)
            for status, answer in operation["responses"].items():
                if status.startswith("2"):
                    yield f"{name} answers {status}"
                    for body in answer.get("content", {}).values():
                        yield from schema_fields(
                            f"{name} answer ", body["schema"], document, is_input=False
                        )


def schema_fields(prefix, schema, document, is_input=True, path=""):
    """Each field of a JSON Schema by its path, so that the name of its class does not matter."""

    def inside(part, path):
        return schema_fields(prefix, part, document, is_input, path)

    if "$ref" in schema:
        target = document
        for key in schema["$ref"].split("/")[1:]:
            target = target[key]
        yield from inside(target, path)
    for part in (*schema.get("anyOf", ()), *schema.get("oneOf", ()), *schema.get("allOf", ())):
        yield from inside(part, path)
    yield from (f"{prefix}{path} = {value}" for value in enum_values(schema))
    for part in (schema.get("items"), schema.get("additionalProperties")):
        if isinstance(part, dict):
            yield from inside(part, f"{path}[]")
    for key, part in schema.get("properties", {}).items():
        field = f"{path}.{key}".lstrip(".")
        yield f"{prefix}{field}"
        if is_input and key not in schema.get("required", ()):
            yield f"{prefix}{field} is optional"
        yield from inside(part, field)


def enum_values(schema):
    own = [schema["const"]] if "const" in schema else schema.get("enum", [])
    return [*own, *(value for part in schema.get("anyOf", ()) for value in enum_values(part))]


def job_defaults(job_file):
    """The store leaves out a field that has its default, so a new default would change old jobs."""
    for key, field in job_file["properties"].items():
        if "default" in field:
            yield f"job-file {key} defaults to {json.dumps(field['default'])}"


def exported_names():
    for module in map(importlib.import_module, EXPORTING_MODULES):
        own_classes = [
            name
            for name, value in inspect.getmembers(module, inspect.isclass)
            if value.__module__ == module.__name__ and not name.startswith("_")
        ]
        for key in getattr(module, "__all__", own_classes):
            name, value = f"python {module.__name__}.{key}", getattr(module, key)
            yield name
            if typing.is_typeddict(value):
                yield from type_fields(name, value)
            elif inspect.isclass(value):
                yield from class_members(name, value)
            elif callable(value):
                yield from function_arguments(name, value)


def class_members(name, cls):
    if issubclass(cls, Exception):
        yield from (f"{name} is a subclass of {base.__name__}" for base in cls.__mro__[1:-2])
    if dataclasses.is_dataclass(cls):
        yield from type_fields(name, cls)
    elif inspect.isfunction(cls.__init__):
        for step in dis.get_instructions(cls.__init__):
            if step.opname == "STORE_ATTR" and not step.argval.startswith("_"):
                yield f"{name}.{step.argval}"
    # Programs get a Job from a Client. Its constructor takes an internal object.
    if inspect.isfunction(cls.__init__) and cls.__name__ != "Job":
        yield from function_arguments(name, cls.__init__)
    for key, member in inspect.getmembers(cls):
        if key.startswith("_") or hasattr(Exception, key):
            continue
        if inspect.isroutine(member):
            yield from function_arguments(f"{name}.{key}", member)
        else:
            yield f"{name}.{key}"


def function_arguments(name, function):
    yield f"{name}()"
    parameters = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    for position, parameter in enumerate(parameters, 1):
        if typing.get_origin(parameter.annotation) is typing.Unpack:
            (options,) = typing.get_args(parameter.annotation)
            yield from (f"{name}({key})" for key in typing.get_type_hints(options))
            continue
        argument = f"{name}({parameter.name})"
        yield argument
        if parameter.kind in (parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD):
            yield f"{argument} is argument {position}"
        if parameter.default is not parameter.empty:
            yield f"{argument} is optional"


def type_fields(path, annotation):
    """The fields and literal values in a type, through nested dataclasses and collections."""
    origin, parts = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is typing.Literal:
        yield from (f"{path} = {value}" for value in parts)
    elif (
        dataclasses.is_dataclass(annotation)
        or typing.is_typeddict(annotation)
        or hasattr(annotation, "__struct_fields__")  # msgspec's
    ):
        for key, hint in typing.get_type_hints(annotation).items():
            yield f"{path}.{key}"
            yield from type_fields(f"{path}.{key}", hint)
    else:
        is_collection = hasattr(origin, "__len__")
        for part in parts:
            yield from type_fields(f"{path}[]" if is_collection else path, part)


def module_paths():
    yield from (f"module {name}" for name in NAMED_MODULES if module_exists(name))
    for script in importlib.metadata.distribution("gangline").entry_points:
        script.load()
        yield f"script {script.name} = {script.value}"


def module_exists(name):
    try:
        return importlib.util.find_spec(name) is not None
    except ModuleNotFoundError:  # Its package is missing too.
        return False


def first_module(names):
    for name in filter(module_exists, names):
        return importlib.import_module(name)
    sys.exit(f"none of {', '.join(names)} exists; add the module's new path to {__file__}")


def stored_records():
    from gangline.discovery import Inventory

    yield from type_fields("stored job", first_module(JOB_RECORD_MODULES).Job)
    yield from type_fields("stored inventory", Inventory)


def executor_messages():
    module = first_module(MESSAGE_MODULES)
    for decoder in (module.decode_task, module.decode_for_executor, module.decode_for_scheduler):
        for message in typing.get_args(typing.get_type_hints(decoder)["return"]):
            name = getattr(message, "kind", message.__name__.lower())
            yield from type_fields(f"message {name}", message)


def rank_variables(ask, launchers):
    """What real ranks find in their environment, having inherited nothing but a PATH."""
    from gangline import Client

    kinds = {
        "plain": {},
        "--per-host": {"per_host": True},
        "--time-limit": {"time_limit": "1h"},
        **{f"--launcher {launcher}": {"launcher": launcher} for launcher in launchers},
    }
    common = {"command": ["env", "-0"], "gpus": 2, "inherited_env": {"PATH": os.defpath}}
    common |= {"directory": "/", "cpus_per_rank": 0.1, "memory_per_rank": "256M"}
    for kind, fields in kinds.items():
        job = Client().job(json.loads(ask("/v1/jobs", common | fields))["id"])
        if job.wait(TIMEOUT_S) != "succeeded":
            sys.exit(f"the {kind} job that prints its variables did not succeed: {job.why()}")
        for variable in job.logs(rank=0).split("\0")[:-1]:
            name = variable.partition("=")[0]
            if name != "PATH":
                yield f"variable ({kind}) {name}"


@contextlib.contextmanager
def standalone_server():
    """Serve two CPU devices, point this process's clients there, and yield a way to ask it."""
    with tempfile.TemporaryDirectory(prefix="gangline-") as folder:
        home, log = Path(folder, "home"), Path(folder, "serve.log")
        for name in [name for name in os.environ if name.startswith("GANGLINE_")]:
            del os.environ[name]
        os.environ.update(GANGLINE_HOME=str(home), GANGLINE_RUNTIME_DIR=f"{folder}/runtime")
        without_proxy = urllib.request.build_opener(urllib.request.ProxyHandler({}))

        def ask(path, body=None):
            deadline = time.monotonic() + TIMEOUT_S
            while "serving at" not in log.read_text():
                if server.poll() is not None or time.monotonic() > deadline:
                    sys.exit(f"the server did not start:\n{log.read_text()}")
                time.sleep(0.02)
            url, token = ((home / name).read_text().strip() for name in ("url", "token"))
            headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
            request = urllib.request.Request(
                url + path, body and json.dumps(body).encode(), headers
            )
            with without_proxy.open(request, timeout=TIMEOUT_S) as answer:
                return answer.read()

        command = [*GANGLINE, "serve", "--port", "0", "--cpu-devices", "2"]
        with log.open("w") as file, subprocess.Popen(command, stdout=file, stderr=file) as server:
            try:
                yield ask
            finally:
                server.terminate()


if __name__ == "__main__":
    main()
