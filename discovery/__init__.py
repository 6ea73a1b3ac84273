"""Find out which devices a host has. `discover` and the records that it returns are public."""

from gangline.discovery.devices import Cuda, Device, DiscoveryError, Inventory, Link, OpenCL
from gangline.discovery.host import discover

__all__ = ["Cuda", "Device", "DiscoveryError", "Inventory", "Link", "OpenCL", "discover"]
