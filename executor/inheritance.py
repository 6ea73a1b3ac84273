"""The submitter's environment, corrected where a value would be wrong on the rank's host."""

import json
import os
import pwd
import socket
from collections.abc import Mapping
from contextlib import suppress

from gangline.discovery.masks import MASKS
from gangline.protocol.executor_messages import Launch
from gangline.spec import reserved_env

_KEPT_FROM_AGENT = (
    *("PATH", "LD_LIBRARY_PATH", "LANG", "TZ", "TMPDIR", "OCL_ICD_VENDORS"),
    *("GANGLINE_CPU_DEVICES", "GANGLINE_DEVICES_FILE", "GANGLINE_PROBE_TIMEOUT"),
    *("GANGLINE_IMAGE_CACHE", "GANGLINE_IMAGE_CACHE_SIZE"),
)
_TEMPORARY_FOLDERS = ("TMPDIR", "TMP", "TEMP")
_SESSION_PATHS = ("SSH_AUTH_SOCK", "XAUTHORITY", "XDG_RUNTIME_DIR", "VSCODE_IPC_HOOK_CLI")


def inherited_environment(launch: Launch) -> dict[str, str]:
    """Call this with the job user's permissions: it checks which paths the job can access."""
    account = account_variables(launch.user)
    submitted = launch.inherited_env
    if submitted is None:
        from_agent = {name: os.environ[name] for name in _KEPT_FROM_AGENT if name in os.environ}
        submitted = {"PATH": os.defpath, **from_agent, **account}
    outer_defaults = _outer_defaults(submitted)
    env = {
        name: value
        for name, value in submitted.items()
        if reserved_env.is_inherited(name)
        and name not in MASKS
        and value != outer_defaults.get(name)
        and not _names_absent_session(name, value)
    }
    # The job runs as its token's user, who may differ from the login that submitted it.
    if account and env.get("USER", env.get("LOGNAME", account["USER"])) != account["USER"]:
        env |= account
    elif account and "HOME" in env and not os.path.isdir(env["HOME"]):
        env["HOME"] = account["HOME"]
    for name in env.keys() & _TEMPORARY_FOLDERS:
        choices = (env[name], os.environ.get("TMPDIR", ""))
        env[name] = next(filter(_is_writable_folder, choices), "/tmp")
    if "HOSTNAME" in env:
        env["HOSTNAME"] = socket.gethostname()
    return env | {"PWD": launch.directory or os.getcwd()}


def account_variables(name: str | None) -> dict[str, str]:
    try:
        user = pwd.getpwnam(name) if name else pwd.getpwuid(os.getuid())
    except KeyError:
        return {}
    return {"HOME": user.pw_dir, "USER": user.pw_name, "LOGNAME": user.pw_name}


def _outer_defaults(submitted: Mapping[str, str]) -> dict[str, object]:
    """If a rank of another job submitted this one, the defaults that Gangline gave that rank."""
    with suppress(ValueError, TypeError):  # A malformed value did not come from Gangline.
        return dict(json.loads(submitted.get(reserved_env.DEFAULTS, "{}")))
    return {}


def _names_absent_session(name: str, value: str) -> bool:
    if name == "DISPLAY":
        host, _, display = value.partition(":")
        x_socket = f"/tmp/.X11-unix/X{display.partition('.')[0]}"
        return host == "localhost" or not (host or os.path.exists(x_socket))
    if name == "KRB5CCNAME" and value.startswith(("FILE:", "/")):
        return not os.path.exists(value.removeprefix("FILE:"))
    if name == "DBUS_SESSION_BUS_ADDRESS":
        return not os.path.exists(value.removeprefix("unix:path=").partition(",")[0])
    return name in _SESSION_PATHS and not os.access(value, os.R_OK, effective_ids=True)


def _is_writable_folder(path: str) -> bool:
    return os.path.isdir(path) and os.access(path, os.W_OK | os.X_OK, effective_ids=True)
