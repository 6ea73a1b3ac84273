"""What nvidia-smi says of this machine's GPUs, which the tests take as the truth."""

import re
import subprocess
from dataclasses import dataclass
from xml.etree import ElementTree


@dataclass(frozen=True, kw_only=True)
class Gpu:
    """A field is None where nvidia-smi gives N/A."""

    uuid: str
    name: str
    pci_address: str
    minor_number: int | None
    driver_version: str
    cuda_version: str
    ecc: bool | None
    mig: bool
    slices: int
    memory_mib: int | None
    reserved_mib: int | None
    used_mib: int | None
    busy_percent: int | None

    @property
    def node(self):
        return f"/dev/nvidia{self.minor_number}"


def run(*arguments):
    return subprocess.check_output(["nvidia-smi", *arguments], text=True, timeout=60)


def gpus():
    """The GPUs in the order of nvidia-smi's indices."""
    log = ElementTree.fromstring(run("-q", "-x"))
    return [_gpu(element, log) for element in log.findall("gpu")]


def compute_capabilities():
    rows = run("--query-gpu=uuid,compute_cap", "--format=csv,noheader").splitlines()
    return dict(row.strip().split(", ") for row in rows)


def links():
    """The matrix of links between GPUs, such as NV4 or SYS, with X on its diagonal."""
    # The heading starts with a tab, and network cards have rows and columns after the GPUs'.
    rows = re.findall(r"(?m)^GPU\d+\s(.*)", run("topo", "-m"))
    return [row.split()[: len(rows)] for row in rows]


def _gpu(element, log):
    def number(path):
        digits = re.match(r"\d+", element.findtext(path, ""))
        return int(digits[0]) if digits else None

    domain, _, rest = element.findtext("pci/pci_bus_id").lower().partition(":")
    return Gpu(
        uuid=element.findtext("uuid"),
        name=element.findtext("product_name"),
        pci_address=f"{int(domain, 16):04x}:{rest}",
        minor_number=number("minor_number"),
        driver_version=log.findtext("driver_version"),
        cuda_version=log.findtext("cuda_version"),
        ecc={"Enabled": True, "Disabled": False}.get(element.findtext("ecc_mode/current_ecc")),
        mig=element.findtext("mig_mode/current_mig") == "Enabled",
        slices=len(element.findall("mig_devices/mig_device")),
        memory_mib=number("fb_memory_usage/total"),
        reserved_mib=number("fb_memory_usage/reserved"),
        used_mib=number("fb_memory_usage/used"),
        busy_percent=number("utilization/gpu_util"),
    )
