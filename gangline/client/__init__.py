"""The client for a Gangline server. `Client`, `Job` and `JobOptions` are public."""

from typing import TYPE_CHECKING

__all__ = ["Client", "Job", "JobOptions"]

if TYPE_CHECKING:
    from gangline.client.handles import Client, Job, JobOptions
else:

    def __getattr__(name):
        """Import the public names on first use, so that `gangline submit` need not load them."""
        if name in __all__:
            from gangline.client import handles

            return getattr(handles, name)
        raise AttributeError(f"module 'gangline.client' has no attribute {name!r}")
