"""`--like ID`: an earlier job's fields, with the new flags applied on top."""

import json
from collections.abc import Mapping
from typing import Any

from gangline.client.connection import Connection
from gangline.errors import InvalidRequestError
from gangline.spec import sweeps
from gangline.spec.fields import DEFAULT_GRACE
from gangline.units import listed


def fields_like(job_id: int, changes: Mapping[str, Any]) -> dict[str, Any]:
    """The earlier job's fields, including its directory, environment and upload, with `changes`.

    Changes to `env`, `secret` and `sweep` are merged with the old values. Any other change replaces
    its field.
    """
    connection = Connection()

    def get(path: str) -> Any:
        return json.loads(connection.send("GET", f"/v1/{path}"))

    earlier = get(f"jobs/{job_id}/spec")
    earlier["after"] = [other for other in earlier["after"] if not get(f"jobs/{other}")["ended_at"]]
    if earlier["grace"] == DEFAULT_GRACE:
        # The site's `max_grace` shortens the default, but refuses a grace that is asked for.
        del earlier["grace"]
    # `gpus` must equal `hosts` times `gpus_per_host`, so drop an old value that could conflict.
    if earlier["gpus_per_host"] or "gpus_per_host" in changes:
        if "hosts" in changes:
            earlier["gpus"] = None
        elif "gpus" in changes or earlier["gpus"]:
            earlier["hosts"] = None
    if changes.keys() & {"directory", "upload"}:
        earlier |= dict.fromkeys(("directory", "upload", "upload_id"))
    earlier.pop("interactive", None)  # It depends on this command, and not on the job.
    if "image" in changes:  # Otherwise the job keeps its very image, even if the tag has moved.
        earlier["image_digest"] = None
    # A new flag also moves a name from `env` to `secret`, or back.
    new_env, new_secrets = changes.get("env", {}), changes.get("secret", [])
    old_env = {name: value for name, value in earlier["env"].items() if name not in new_secrets}
    old_secrets = [
        name for name in earlier.get("secret", []) if name not in (*new_env, *new_secrets)
    ]
    if old_secrets and (user := get(f"jobs/{job_id}")["user"]) != get("whoami")["user"]:
        raise InvalidRequestError(
            f"job {job_id} belongs to {user}, and would get your own {listed(old_secrets)}; "
            "to allow that, name each with --secret, or else set each with --env"
        )
    fields = {**earlier, **changes, "env": old_env | new_env, "secret": old_secrets + new_secrets}
    # Drop the old sweep's names that the new command no longer uses.
    still_used = sweeps.placeholders(fields)
    kept = {name: values for name, values in earlier["sweep"].items() if name in still_used}
    fields["sweep"] = kept | changes.get("sweep", {})
    if not fields["sweep"]:
        fields["max_parallel"] = changes.get("max_parallel")
    return {key: value for key, value in fields.items() if value is not None}
