"""`--like ID`: an earlier job's fields, with changes laid over them."""

import json
from collections.abc import Mapping
from typing import Any

from gangline.client.connection import Connection
from gangline.spec import sweeps


def fields_like(job_id: int, changes: Mapping[str, Any]) -> dict[str, Any]:
    """With its directory, environment and upload. `env` and `sweep` add up; the rest replace."""
    earlier = json.loads(Connection().send("GET", f"/v1/jobs/{job_id}/spec"))
    if changes.keys() & {"directory", "upload"}:
        earlier |= dict.fromkeys(("directory", "upload", "upload_id"))
    fields = {**earlier, **changes, "env": earlier["env"] | changes.get("env", {})}
    # A new command may have no place for some of the old sweep's names.
    still_used = sweeps.placeholders(fields)
    kept = {name: values for name, values in earlier["sweep"].items() if name in still_used}
    fields["sweep"] = kept | changes.get("sweep", {})
    if not fields["sweep"]:
        fields["max_parallel"] = changes.get("max_parallel")
    return {key: value for key, value in fields.items() if value is not None}
