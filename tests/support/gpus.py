"""Simulated GPU machines: the real pynvml and pyopencl, loading stand-in drivers."""

import itertools
import subprocess
import uuid
from pathlib import Path

_LIBRARIES = {"nvml.c": "libnvidia-ml.so.1", "cuda.c": "libcuda.so.1", "icd.c": "libstandin-icd.so"}
_MODERN = "cl_khr_fp64 cl_khr_device_uuid cl_khr_pci_bus_info"
# For a sitecustomize: PoCL's wheel is listed whatever OCL_ICD_VENDORS says.
NO_PLATFORMS = """
import pyopencl
def get_platforms():
    raise pyopencl.LogicError("clGetPlatformIDs failed: PLATFORM_NOT_FOUND_KHR")
pyopencl.get_platforms = get_platforms
"""
_MOVE_KFD = """
import pathlib
from gangline.discovery.probes import amd
amd.KFD_NODES = pathlib.Path({folder!r})
"""
_PLATFORMS = {0x10DE: "NVIDIA CUDA", 0x1002: "AMD APP", 0x8086: "Intel Graphics", 0x10EE: "Xilinx"}
_serial = itertools.count(1)


def build_drivers(folder):
    for source, library in _LIBRARIES.items():
        source = Path(__file__).parent / "drivers" / source
        command = ["cc", "-shared", "-fPIC", "-Wl,-Bsymbolic", "-o", folder / library, source]
        subprocess.run(command, check=True)
    (folder / "vendors").mkdir()
    (folder / "vendors" / "standin.icd").write_text(f"{folder}/libstandin-icd.so\n")


def nvidia(bus, name="NVIDIA A100-SXM4-40GB", memory_mib=40960, capability=(8, 0), **fields):
    return {
        "uuid": f"GPU-{uuid.uuid5(uuid.NAMESPACE_OID, str(next(_serial)))}",
        "name": name,
        "vendor_id": 0x10DE,
        "bus": bus,
        "memory_mib": memory_mib,
        "capability_major": capability[0],
        "capability_minor": capability[1],
        "compute_units": 108,
        "local_bytes": 49152,
        "extensions": _MODERN,
        **fields,
    }


def amd(bus, **fields):
    return (
        nvidia(bus, "gfx906", 16384) | {"vendor_id": 0x1002, "extensions": "cl_khr_fp16"} | fields
    )


def intel(bus, **fields):
    return nvidia(bus, "Intel(R) Arc(TM) A770", 16384) | {"vendor_id": 0x8086} | fields


def mi300a(domain, **fields):
    known = {"name": "gfx942:sramecc+:xnack-", "pci_id": 0x74A0, "unified_memory": 1}
    return amd(2, domain=domain, **known | fields)


def uhd(**fields):
    """Intel's driver makes a platform for each `family`."""
    known = {"name": "Intel(R) UHD Graphics [0x9b41]", "family": "gen9", "unified_memory": 1}
    return intel(0, **known | {"extensions": "cl_khr_pci_bus_info"} | fields)


def mali():
    return nvidia(0, "Mali-G610", 7902, vendor_id=0xA8670000, vendor="ARM", unified_memory=1) | {
        "extensions": "cl_khr_device_uuid"
    }


def simulator():
    """Oclgrind, which sets every type bit."""
    known = {"vendor_id": 0x42, "vendor": "Oclgrind", "type_bits": 15, "extensions": ""}
    return nvidia(0, "Oclgrind Simulator", 128) | known


def fpga(bus):
    return nvidia(bus, "Alveo U250") | {"vendor_id": 0x10EE, "vendor": "Xilinx", "type_bits": 8}


def dgx1():
    """Eight V100s in a cube mesh: two groups of four, with GPU n also linked to GPU n + 4."""
    quad = {0: [1, 2, 3, 3], 1: [0, 2, 2, 3], 2: [0, 1, 1, 3, 3], 3: [0, 0, 1, 2, 2]}
    gpus = []
    for number in range(8):
        base, place = number // 4 * 4, number % 4
        peers = [base + peer for peer in quad[place]] + [number ^ 4] * (6 - len(quad[place]))
        pcie = [30 if other // 4 == number // 4 else 50 for other in range(8)]
        links = {"nvlinks": [peer + 1 for peer in peers], "pcie": pcie, "numa": number // 4}
        gpus.append(nvidia(number + 1, "Tesla V100-SXM2-16GB", 16384, (7, 0), **links))
    return gpus


def mig_host():
    """One whole GPU, and one split into two MIG slices with an empty position between them."""
    slices = [nvidia(2, "NVIDIA A100 MIG 3g.20gb", 20096) for _ in range(2)]
    for each in slices:
        each["uuid"] = each["uuid"].replace("GPU-", "MIG-")
    return [nvidia(1), nvidia(2, slices=[3, 0, 4]), *slices]


class Machine:
    """`devices` are in PCI order. Change them or `host`, then `save`."""

    def __init__(self, drivers, folder, devices, **host):
        folder.mkdir(exist_ok=True)
        self.devices = devices
        self.ids = [device["uuid"] for device in devices]
        self._file = folder / "machine"
        self.env = {
            "STANDIN_MACHINE": str(self._file),
            "LD_LIBRARY_PATH": str(drivers),
            "OCL_ICD_VENDORS": str(drivers / "vendors"),
            "GANGLINE_RUNTIME_DIR": str(folder / "runtime"),
        }
        lines, platforms = {}, {}
        # Masks count in PCI order, except that Intel's puts integrated GPUs last.
        for line, device in sorted(
            enumerate(devices, 1),
            key=lambda each: each[1]["vendor_id"] == 0x8086 and "unified_memory" in each[1],
        ):
            if not device["uuid"].startswith("MIG-"):
                peers = lines.setdefault(device["vendor_id"], [])
                device.setdefault("minor", len(peers))
                device["mask_index"] = len(peers)
                peers.append(line)
                platforms.setdefault((device["vendor_id"], device.get("family")), []).append(line)
        self.host = {"driver": "550.54.15", "cuda_version": 12040, "nvml": lines.get(0x10DE, [])}
        self.host["cuda"] = self.host["nvml"]
        for number, ((vendor, _), members) in enumerate(platforms.items()):
            name = _PLATFORMS.get(vendor) or devices[members[0] - 1]["vendor"]
            self.host |= {f"platform_name{number}": name, f"platform{number}": members}
        self.host |= host
        self.save()

    def with_kfd(self):
        """Describe the AMD GPUs as sysfs does. Returns the PYTHONPATH that shows it to probes."""
        folder = self._file.parent
        nodes = ["cpu_cores_count 24\nsimd_count 0\nlocation_id 0\ndomain 0\n"] * 8 + [
            f"cpu_cores_count 0\nsimd_count 912\nlocation_id {gpu['bus'] << 8}\n"
            f"domain {gpu.get('domain', 0)}\nunique_id {gpu.get('unique_id', 0)}\n"
            for gpu in self.devices
            if gpu["vendor_id"] == 0x1002
        ]
        for number, properties in enumerate(nodes):
            (folder / f"kfd/{number}").mkdir(parents=True)
            (folder / f"kfd/{number}/properties").write_text(properties)
        (folder / "sitecustomize.py").write_text(_MOVE_KFD.format(folder=f"{folder}/kfd"))
        return str(folder)

    def save(self):
        def text(value):
            return ",".join(map(str, value)) if isinstance(value, list | range) else str(value)

        rows = (
            "\t".join(f"{key}={text(value)}" for key, value in row.items() if value is not None)
            for row in [self.host, *self.devices]
        )
        scratch = self._file.with_suffix(".new")
        scratch.write_text("".join(f"{row}\n" for row in rows))
        scratch.replace(self._file)
