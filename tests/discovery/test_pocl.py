import pytest

from gangline.discovery.pocl import missing_for_linking, unknown_processor

DEBIAN = ["bin/ld", "lib/x86_64-linux-gnu/libc.so", "lib/gcc/x86_64-linux-gnu/12/libgcc.a"]
FEDORA = ["bin/ld", "lib64/libc.so", "lib/gcc/aarch64-redhat-linux/14/libgcc.a"]


@pytest.mark.parametrize(
    ("files", "missing"),
    [
        ([], "ld, libc.so, libgcc.a (on Debian 12: apt install binutils libc6-dev libgcc-12-dev)"),
        (DEBIAN[:1], "libc.so, libgcc.a (on Debian 12: apt install libc6-dev libgcc-12-dev)"),
        (DEBIAN[1:], "ld (on Debian 12: apt install binutils)"),
        (DEBIAN, None),
        (FEDORA, None),
    ],
)
def test_only_what_is_missing_is_named(tmp_path, monkeypatch, files, missing):
    for file in files:
        (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / file).touch(0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    assert missing_for_linking(tmp_path) == missing


def test_a_processor_that_pocl_cannot_name_is_told_from_other_build_errors():
    on_zen_5 = "error: unknown target CPU 'generic' Device pthread-AMD EPYC failed to build"
    assert "apt install pocl-opencl-icd" in unknown_processor(on_zen_5)
    assert unknown_processor("error: use of undeclared identifier 'x'") is None
