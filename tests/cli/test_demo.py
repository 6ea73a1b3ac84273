import re
import signal
import subprocess
import sys

from support.demo import check_demo


def test_the_demo_trains_on_real_mesos_with_a_pinned_opencl_device_for_each_rank(site):
    printed = site.run("demo").stdout
    check_demo(printed)
    assert "Started Apache Mesos" in printed
    assert sorted(re.findall(r"cpu-(\d), OpenCL device (\d)", printed)) == [("0", "0"), ("1", "1")]


def test_on_another_processor_and_with_no_opencl_the_demo_says_so_and_still_trains(site, tmp_path):
    (tmp_path / "pyopencl.py").write_text("raise ImportError('no OpenCL')")
    program = """
import platform
platform.machine = lambda: "aarch64"
from gangline.cli.main import main
main()
"""
    env = site.env | {"PYTHONPATH": str(tmp_path), "GANGLINE_MESOS_SYSROOT": ""}
    printed = subprocess.check_output([sys.executable, "-Pc", program, "demo"], env=env, text=True)
    check_demo(printed)
    assert "Using the standalone backend, since the local Mesos needs Linux x86-64" in printed
    assert "apt install pocl-opencl-icd" in printed
    assert printed.count("with NumPy") == 3


def test_where_opencl_cannot_build_the_kernel_the_demo_says_why_and_still_trains(site):
    printed = site.run("demo", env={"PYOPENCL_BUILD_OPTIONS": "-no-such-option"}).stdout
    check_demo(printed)
    assert re.search("since OpenCL could not run a kernel .*INVALID_BUILD_OPTIONS", printed)
    assert "Started Apache Mesos" in printed
    assert printed.count("with NumPy") == 3


def test_serve_finds_the_credential_of_the_cluster_command(site):
    with site.start("cluster", "--port", 0) as cluster:
        site.serve("--master", cluster.stdout.readline().strip())
        assert site.finish(["echo"], gpus=2) == ["\n", "\n"]
        site.submit(["sleep", "600"])  # The module's fixture checks that it is not left behind.
        site.reach(2, "running")
        cluster.send_signal(signal.SIGINT)
        assert cluster.wait(60) == 0
