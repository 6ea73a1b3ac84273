"""Container images made of this machine's own programs, with nothing of Gangline in them."""

import gzip
import hashlib
import io
import json
import os
import platform
import re
import shutil
import subprocess
import sys
import sysconfig
import tarfile
from pathlib import Path

TOOLS = Path(__file__).parents[2] / ".image-tools" / "bin"
PATH_WITH_APPTAINER = f"{TOOLS}:/usr/sbin:/sbin:{os.defpath}"
ARCHITECTURE = {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()]
SITE_PACKAGES = f"usr/local/lib/python3.{sys.version_info.minor}/site-packages"
_PROGRAMS = ("sh", "cat", "env", "id", "ls", "mkfifo", "readlink", "sleep", "touch", "true")
_UNUSED = {"test", "site-packages", "idlelib", "ensurepip", "tkinter", "lib2to3", "__pycache__"}
_OCI = "application/vnd.oci.image"


class Layout:
    """A folder in OCI's layout, from which skopeo copies images to registries and archives."""

    def __init__(self, folder):
        self.folder, self._tags = folder, {}
        (folder / "blobs/sha256").mkdir(parents=True)
        (folder / "oci-layout").write_text('{"imageLayoutVersion": "1.0.0"}')
        self.shell = self.layer(_shell_files())
        self.python = self.layer(_python_files())

    def layer(self, files, compress=True):
        """`files` has, by path in the image, a file's bytes, a Path to copy or a link's text."""
        path = self.folder / "layer"
        with tarfile.open(path, "w", dereference=True) as tar:
            for name, content in files.items():
                if isinstance(content, Path):
                    tar.add(content, name)
                elif isinstance(content, str):
                    entry = tarfile.TarInfo(name)
                    entry.type, entry.linkname = tarfile.SYMTYPE, content
                    tar.addfile(entry)
                else:
                    entry = tarfile.TarInfo(name)
                    entry.size, entry.mode = len(content), 0o755
                    tar.addfile(entry, io.BytesIO(content))
        content_id = _digest(path)
        if compress:
            path.write_bytes(gzip.compress(path.read_bytes(), 1))
        return self._blob(path, "layer.v1.tar" + "+gzip" * compress), content_id

    def image(self, tag, layers=None, architecture=ARCHITECTURE, **config):
        """`config` has Docker's keys, such as Env and Cmd."""
        blobs, content_ids = zip(*(layers or [self.shell, self.python]), strict=True)
        rootfs = {"type": "layers", "diff_ids": content_ids}
        facts = {"os": "linux", "architecture": architecture}
        described = self._document("config.v1+json", **facts, config=config, rootfs=rootfs)
        manifest = self._manifest("manifest.v1+json", config=described, layers=blobs)
        return self._tag(tag, manifest | {"platform": facts})

    def index(self, tag, *members):
        """An image for several architectures, from the tags of its members."""
        manifests = [self._tags[member] for member in members]
        return self._tag(tag, self._manifest("index.v1+json", manifests=manifests))

    def digest(self, tag):
        return self._tags[tag]["digest"]

    def copy(self, tag, destination, *flags):
        command = ["skopeo", "--insecure-policy", "copy", "--quiet", *flags]
        subprocess.run([*command, f"oci:{self.folder}:{tag}", destination], check=True)
        return destination

    def _tag(self, tag, descriptor):
        self._tags[tag] = descriptor
        manifests = [
            each | {"annotations": {"org.opencontainers.image.ref.name": name}}
            for name, each in self._tags.items()
        ]
        index = {"schemaVersion": 2, "manifests": manifests}
        (self.folder / "index.json").write_text(json.dumps(index))
        return tag

    def _manifest(self, kind, **fields):
        return self._document(kind, schemaVersion=2, mediaType=f"{_OCI}.{kind}", **fields)

    def _document(self, kind, **fields):
        (self.folder / "document").write_text(json.dumps(fields))
        return self._blob(self.folder / "document", kind)

    def _blob(self, path, kind):
        digest, size = _digest(path), path.stat().st_size
        path.rename(self.folder / "blobs" / digest.replace(":", "/"))
        return {"mediaType": f"{_OCI}.{kind}", "digest": digest, "size": size}


def cached_images(folder):
    """The digests of the whole images in every user's cache under `folder`."""
    return {path.parent.name.replace("-", ":") for path in folder.glob("*/*/image.json")}


def _digest(path):
    with path.open("rb") as file:
        return f"sha256:{hashlib.file_digest(file, 'sha256').hexdigest()}"


def _shell_files():
    programs = {f"bin/{name}": Path(shutil.which(name, path=os.defpath)) for name in _PROGRAMS}
    return {
        **programs,
        **shared_libraries(programs.values()),
        "etc/passwd": b"root:x:0:0::/root:/bin/sh\n",
        "etc/group": b"root:x:0:\n",
        "opt/in-the-image": b"in the image\n",
        "opt/linked": "/opt/in-the-image",
    }


def _python_files():
    library, python = Path(sysconfig.get_path("stdlib")), Path(sys.executable).resolve()
    files = {
        "usr/local/bin/python": python,
        **shared_libraries([python, *library.glob("lib-dynload/*.so")]),
        "bin/setsid": Path(shutil.which("setsid", path=os.defpath)),
        "sbin/ldconfig": Path("/sbin/ldconfig"),
        "etc/ld.so.conf": b"include /etc/ld.so.conf.d/*.conf\n",
        "etc/ld.so.conf.d/empty.conf": b"",
    }
    for path in library.iterdir():
        if path.name not in _UNUSED and not path.name.startswith("config-"):
            files[f"{Path(SITE_PACKAGES).parent}/{path.name}"] = path
    return files


def shared_libraries(programs):
    """The loader, and the libraries that these need, where that loader looks for them."""
    listing = subprocess.run(["ldd", *programs], capture_output=True, text=True).stdout
    loaders = re.findall(r"(?m)^\t(/\S+) \(", listing)
    libraries = re.findall(r"(?m)^\t(\S+) => (/\S+)", listing)
    return {
        **{path[1:]: Path(path) for path in loaders},
        **{f"usr/lib/{os.path.basename(name)}": Path(path) for name, path in libraries},
    }
