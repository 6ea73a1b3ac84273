"""An ordinary user's ranks in an image, on real Mesos with agents that switch user."""

import json
import os
import pwd
import shutil
from pathlib import Path

import psutil
import pytest

from gangline.localcluster.cluster import Agent, cpu_agents
from support.cgroups import isolated_agent
from support.gpus import Machine, nvidia
from support.image_clusters import (
    ORDINARY_USER,
    as_ordinary_user,
    image_env,
    open_drivers,
    open_folder,
    ordinary_users_site,
    with_images,
    with_loader_cache_for,
)
from support.installation import SAVER, Site, shell, until_exists
from support.terminals import Keyboard, OpenSsh
from support.waiting import alive, until

pytestmark = [pytest.mark.images, pytest.mark.root]

PRINT_ENV = ["python", "-c", "import json, os; print(json.dumps(dict(os.environ)))"]
USE_GPU = """
import ctypes, errno, json, os, subprocess, time
def opens(path):
    try:
        os.open(path, os.O_RDWR)
    except OSError as error:
        return error.errno != errno.EPERM
cuda, count = ctypes.CDLL("libcuda.so.1"), ctypes.c_int()
assert cuda.cuInit(0) == cuda.cuDeviceGetCount(ctypes.byref(count)) == 0
ctypes.CDLL(open("/etc/OpenCL/vendors/standin.icd").read().strip())
assert b"libcuda" in subprocess.check_output(["/sbin/ldconfig", "-p"])
print(json.dumps([count.value, opens("/dev/nvidia0"), opens("/dev/nvidia1")]))
"""


@pytest.fixture(scope="module")
def folder():
    with open_folder() as path:
        yield path


@pytest.fixture(scope="module")
def shared_site(folder):
    """gpu-3 has no Apptainer."""
    *able, unable = cpu_agents([2, 1, 1])
    agents = [with_images(each, folder / f"cache-{n}") for n, each in enumerate(able)]
    agents.append(with_images(unable, folder / "cache-none", PATH=os.defpath))
    (folder / "for all").mkdir()
    (folder / "for all" / "file").write_text("for all\n")
    mounts = (f"--image-mount={folder}/for all:/site:ro", "--image-mount=/not/on/this/host")
    with ordinary_users_site(folder, agents, *mounts) as site:
        site.env["DOCKER_CONFIG"] = str(folder / "no-docker")
        yield site


@pytest.fixture
def site(shared_site):
    yield shared_site
    shared_site.clear()


def test_ranks_run_as_their_user_in_the_image_and_share_a_hosts_memory(site, image):
    name = f"/dev/shm/gangline-test-{os.getpid()}"
    script = (
        "id -un; cat /opt/in-the-image /site/file; pwd; ls /usr/bin/apt 2>/dev/null; "
        f"echo $RANK > rank-$RANK; touch {name}-$RANK; readlink /proc/self/ns/net; "
        "cat $GANGLINE_HOSTFILE; readlink /proc/self/ns/mnt"
    )
    printed = [text.splitlines() for text in site.finish(shell(script), image=image, gpus=3)]
    for rank, lines in enumerate(printed):
        assert lines[:4] == [ORDINARY_USER, "in the image", "for all", str(site.folder)]
        assert lines[4:7] == [os.readlink("/proc/self/ns/net"), "gpu-1 slots=2", "gpu-2 slots=1"]
        assert (site.folder / f"rank-{rank}").owner() == ORDINARY_USER
        os.unlink(f"{name}-{rank}")
    assert printed[0][-1] == printed[1][-1] != os.readlink("/proc/self/ns/mnt")


def test_the_environment_is_the_images_with_the_jobs_own_on_top(site, image):
    leaks = dict.fromkeys(["PYTHONPATH", "CONDA_PREFIX", "LD_LIBRARY_PATH", "ANY"], "/leaked")
    flags = ["--image", image, "--env", "REPLACED=new", "--secret", "TOKEN"]
    run = site.run("run", "--raw", *flags, "--", *PRINT_ENV, env=leaks | {"TOKEN": "x"})
    env = json.loads(run.stdout)
    expected = {"PATH": "/usr/local/bin:/bin", "FROM_IMAGE": "a 'b' $c", "REPLACED": "new"}
    expected |= {"TOKEN": "x", "RANK": "0", "USER": ORDINARY_USER, "PYTHONNOUSERSITE": "1"}
    assert expected.items() | {("HOME", pwd.getpwnam(ORDINARY_USER).pw_dir)} <= env.items()
    assert not {*leaks, "GANGLINE_PYTHON"} & env.keys()


def test_with_no_command_the_images_own_runs(site, image):
    (site.folder / "job.yaml").write_text(f"image: {image}\noutput: own.log\n")
    assert site.run("run", "--raw", "job.yaml").stdout == "own command in /opt\n"
    assert (site.folder / "own.log").read_text() == "own command in /opt\n"
    job = site.api.jobs().jobs[-1]
    assert (job.name, "(the image's own)" in site.run("status", job.id).stdout) == ("plain", True)


def test_mounts_directories_and_uploads(site, folder, image):
    data = folder / 'da,ta "1"'
    (data / "sub").mkdir(parents=True)
    for each in (data, data / "sub"):
        each.chmod(0o777)
    (data / "run.sh").write_text("touch written && echo can write in $PWD || echo read-only\n")
    (data / "run.sh").chmod(0o755)
    (site.folder / "link").symlink_to(data / "sub")

    def run(*flags, command="./run.sh", code=0):
        done = site.run("run", "--raw", "--image", image, *flags, "--", *shell(command), code=code)
        return (done.stderr if code else done.stdout).splitlines()[-1]

    assert run(command=f"test -e '{data}' || echo hidden") == "hidden"
    assert run("--mount", f"{data}:ro", "--directory", data / "sub", command="../run.sh") == (
        "read-only"
    )
    in_data = ("--mount", f"../{data.name}:/data", "--directory", "/data")
    assert run(*in_data, "--output", "log") == "can write in /data"
    assert (data / "log").read_text() == "can write in /data\n"
    assert run("--directory", "link", command="touch linked; pwd") == f"{site.folder}/link"
    assert (data / "sub/linked").exists()
    assert run("--upload", data).startswith("can write in ")
    assert run("--directory", "/", command="ls opt") == "linked"
    assert run("--directory", "/usr", command="ls local/bin") == "python"
    assert "cannot --mount /nowhere: No such file" in run("--mount", "/nowhere", code=1)
    assert "the directory /nowhere does not exist" in run("--directory", "/nowhere", code=1)


def test_a_stop_lets_ranks_save(site, image):
    shutil.copy(SAVER[1], site.folder)
    job = site.submit(["python", "saver.py", "SIGTERM"], image=image, gpus=3, grace="1m")
    pids = site.pids(job, 3)
    site.api.cancel(job)
    site.reach(job, "cancelled")
    assert [(site.folder / f"saved-{n}").read_text() for n in range(3)] == ["after 1 signal"] * 3
    assert not any(map(alive, pids))


def test_exec_stacks_and_locks_reach_inside_and_a_killed_executor_leaves_nothing(site, image):
    script = (
        "import os, time\ndef wait():\n print('started', os.getpid())\n time.sleep(600)\nwait()"
    )
    job = site.submit(["python", "-c", script], image=image, gpus=2, no_requeue=True)
    ranks = [psutil.Process(pid) for pid in site.pids(job, 2)]
    visit = site.run("exec", job, "--rank", 1, "--", *shell("echo $RANK; cat /opt/in-the-image"))
    assert visit.stdout == "1\nin the image\n"
    assert "cannot run apt" in site.run("exec", job, "--", "apt", code=127).stderr
    (group,) = site.api.stacks(job).groups
    assert (group.ranks, group.frames[0].function) == ((0, 1), "wait")
    held = [os.readlink(path) for path in Path(f"/proc/{ranks[0].pid}/fd").iterdir()]
    assert any(".devices/" in path for path in held)
    executor = ranks[0].parent()
    (ssh_server,) = set(executor.children(recursive=True)) - set(ranks)
    assert ssh_server.cmdline()[-1] == "gangline.executor.ssh"
    executor.kill()
    until(lambda: not any(alive(each.pid) for each in (*ranks, ssh_server)))
    site.reach(job, "failed")


def test_a_host_without_apptainer_gets_no_image_jobs_and_says_why(site, image):
    job = site.submit(["true"], image=image, gpus=4)
    reason = site.reason(job, "cannot fit")
    assert "gpu-3 cannot run images: Apptainer is not on the executor's PATH" in reason
    assert "Apptainer is not on" in site.api.why(job).refusals["gpu-3"]
    assert len(site.finish(["id"], gpus=4, clean_env=True)) == 4
    assert site.api.status(job).attempts == ()
    site.clear()
    report = site.start("doctor", "--cluster", "--json").communicate()[0]
    found = {
        each["host"]: each for each in json.loads(report)["findings"] if "images" in each["what"]
    }
    assert [found[f"gpu-{n}"]["verdict"] for n in (1, 2, 3)] == ["ok", "ok", "warning"]


def test_a_root_server_runs_another_users_ranks_and_keeps_their_cache_apart(
    folder, image, tmp_path
):
    with Site(tmp_path, **image_env(folder / "standalone")).serve("--cpu-devices", 1) as site:
        assert site.finish(shell("id -un"), image=image) == ["root\n"]
        as_ordinary_user(site)
        script = shell("id -un; id -G; cat $GANGLINE_HOSTFILE >/dev/null")
        assert site.finish(script, image=image, directory=str(folder)) == ["daemon\n1\n"]
        job = site.submit(until_exists("/never"), image=image, directory="/")
        assert psutil.Process(*site.pids(job, 1)).uids() == (1, 1, 1)
        site.reach(job, "running")
        assert site.run("exec", job, "--", "id", "-un").stdout == "daemon\n"
        said = OpenSsh(site).run("sftp", "-b-", f"gangline-{job}", input=b"ls -l opt").stdout
        assert b"in-the-image" in said
        site.clear()
        step = shell("gangline step -- id -un")
        assert site.finish(step, image=image, script=True, directory="/") == ["daemon\n"]
    owners = {path.owner() for path in (folder / "standalone").iterdir()}
    assert owners == {"root", ORDINARY_USER}


@pytest.mark.parametrize("isolated", [False, pytest.param(True, marks=pytest.mark.isolator)])
def test_ranks_get_their_gpu_and_the_hosts_drivers(request, drivers, image, isolated):
    flags = request.getfixturevalue("cgroup_flags") if isolated else {}
    with open_folder() as folder:
        machine = Machine(open_drivers(drivers, folder), folder / "gpus", [nvidia(1), nvidia(2)])
        machine.devices[0]["busy_percent"] = 37
        machine.save()
        (folder / "gpus").chmod(0o1777)
        agent = isolated_agent(machine, flags) if isolated else Agent(2, executor_env=machine.env)
        path = with_loader_cache_for(folder / "drivers", folder / "bin")
        with ordinary_users_site(folder, [with_images(agent, folder / "cache", PATH=path)]) as site:
            job = site.submit(
                ["python", "-c", f"{USE_GPU}time.sleep(600)"],
                image=image,
                env={"STANDIN_MACHINE": machine.env["STANDIN_MACHINE"]},
                mount=[str(folder / "gpus")],
            )
            printed = until(lambda: (text := site.output(job).get(0, "")).endswith("\n") and text)
            assert printed == f"[1, true, {json.dumps(not isolated)}]\n"
            (use,) = until(lambda: site.api.status(job).attempts[0].hosts[0].use)
            assert (use.device_id, use.busy_percent) == (machine.ids[0], 37)


def test_terminals_files_and_steps_work_inside_an_image(site, image):
    script = "gangline step -- sh -c 'echo $(id -un) $(cat /opt/linked)'; PS1='ready> ' exec sh"
    flags = ("--image", image, "--gpus", 3, "--script")
    with Keyboard(site, "run", "-it", *flags, "--", *shell(script)) as keyboard:
        for _ in range(3):
            keyboard.expect_exact(f"] {ORDINARY_USER} in the image")
        job, openssh = site.api.jobs().jobs[-1].id, OpenSsh(site)
        done = openssh.run("ssh", f"gangline-{job}-2", "cat /opt/in-the-image; id -un")
        assert done.stdout.decode() == f"in the image\n{ORDINARY_USER}\n"
        openssh.run("scp", f"gangline-{job}:/opt/linked", "copied")
        assert (site.folder / "copied").read_text() == "in the image\n"
        openssh.run("scp", "copied", f"gangline-{job}:/opt/")
        keyboard.enter("cat /opt/copied; gangline list; exit 0")
        keyboard.expect_exact("in the image")
        keyboard.expect_exact("only `gangline step` works here")
        assert keyboard.exit_code() == 0
