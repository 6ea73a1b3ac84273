"""`--like ID`: an earlier job's fields, with the new flags applied on top."""

import json
from collections.abc import Mapping
from typing import Any

from gangline.client.connection import Connection
from gangline.spec import sweeps
from gangline.spec.fields import DEFAULT_GRACE


def fields_like(job_id: int, changes: Mapping[str, Any]) -> dict[str, Any]:
    """The earlier job's fields, including its directory, environment and upload, with `changes`.

    Changes to `env` and `sweep` are merged with the old values. Any other change replaces its
    field.
    """
    connection = Connection()

    def get(path: str) -> Any:
        return json.loads(connection.send("GET", f"/v1/jobs/{path}"))

    earlier = get(f"{job_id}/spec")
    earlier["after"] = [other for other in earlier["after"] if not get(other)["ended_at"]]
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
    fields = {**earlier, **changes, "env": earlier["env"] | changes.get("env", {})}
    # Drop the old sweep's names that the new command no longer uses.
    still_used = sweeps.placeholders(fields)
    kept = {name: values for name, values in earlier["sweep"].items() if name in still_used}
    fields["sweep"] = kept | changes.get("sweep", {})
    if not fields["sweep"]:
        fields["max_parallel"] = changes.get("max_parallel")
    return {key: value for key, value in fields.items() if value is not None}
