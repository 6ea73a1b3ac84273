"""Make the paths in a job's fields absolute, since hosts do not share the submitter's folder."""

import os
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from gangline.images.mounts import absolute_mount
from gangline.images.references import absolute_image
from gangline.spec.fields import Kind, names_of


def with_absolute_paths(fields: Mapping[str, Any], expand_home: bool = False) -> dict[str, Any]:
    """Values of the wrong type or form are left for `parse_spec` to refuse."""
    changed = dict(fields)
    for key in names_of(Kind.PATH):
        if (path := fields.get(key)) and isinstance(path, str | os.PathLike):
            with suppress(ValueError):
                changed[key] = os.path.abspath(os.path.expanduser(path) if expand_home else path)
    with suppress(ValueError, TypeError):
        if isinstance(image := fields.get("image"), str):
            changed["image"] = absolute_image(image)
        if mounts := fields.get("mount"):
            each = mounts if isinstance(mounts, list | tuple) else [mounts]
            changed["mount"] = [absolute_mount(os.fspath(mount)) for mount in each]
    return changed
