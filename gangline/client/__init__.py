"""Talking to a Gangline server. `Client`, `Job` and `JobOptions` are public."""

from typing import TYPE_CHECKING

__all__ = ["Client", "Job", "JobOptions"]

if TYPE_CHECKING:
    from gangline.client.handles import Client, Job, JobOptions
else:

    def __getattr__(name):
        """Load them on first use, because `gangline submit` imports this package without them."""
        if name in __all__:
            from gangline.client import handles

            return getattr(handles, name)
        raise AttributeError(f"module 'gangline.client' has no attribute {name!r}")
