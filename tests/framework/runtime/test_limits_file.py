import pytest

from gangline.errors import InvalidRequestError
from gangline.framework.core.state.settings import Bounds, Limits, Team
from gangline.framework.runtime.limits_file import LimitsFile, read_limits


def test_every_limit_is_read(tmp_path):
    text = "gpus-per-user: 016\nusers: {a: 0}\nmax_time_limit: 1:30:00\nmin_run_time: 0"
    (tmp_path / "limits").write_text(text, "utf-16")
    assert read_limits(tmp_path / "limits") == Limits(
        gpus_per_user=16, users={"a": 0}, max_time_limit_s=5400, min_run_s=0
    )


def test_the_limits_on_hangs_and_bad_hosts_are_read(tmp_path):
    text = "default_stall_timeout: 30m\nmax_grace: 0\nquarantine_time: 0s"
    (tmp_path / "limits").write_text(text)
    assert read_limits(tmp_path / "limits") == Limits(
        default_stall_timeout_s=1800, max_grace_s=0, quarantine_s=0
    )


def test_a_users_own_bounds_replace_only_those_that_they_name(tmp_path):
    text = "output_per_user: 2G\nusers: {a: {gpus: 4, queued-jobs: 7, uploads: 0}, b: 8}"
    (tmp_path / "limits").write_text(text)
    limits = read_limits(tmp_path / "limits")
    assert limits.users == {"a": 4, "b": 8}
    assert limits.bounds_for("a") == Bounds(queued_jobs=7, uploads_bytes=0, output_bytes=2 << 30)
    assert limits.bounds_for("b") == limits.bounds_for("c") == Bounds(output_bytes=2 << 30)


def test_a_teams_members_are_read_however_they_are_listed(tmp_path):
    text = "teams:\n  a: {members: [ann, 007], gpus: 8, weight: 1.5}\n  b: bob, cy\n  c: [di, di]"
    (tmp_path / "limits").write_text(text)
    assert read_limits(tmp_path / "limits").teams == {
        "a": Team(members=("ann", "007"), gpus=8, weight=1.5),
        "b": Team(members=("bob", "cy")),
        "c": Team(members=("di",)),
    }


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("gpus_per_user: lots", "line 2: gpus_per_user: must be a valid integer"),
        ("users: {a: -1}", "line 2: users a gpus: must be greater than or equal to 0"),
        ("gpus_per_user: 1000000000", "line 2: gpus_per_user: must be less than"),
        ("users: [a]", "line 2: users: must be a valid dictionary"),
        ("default_time_limit: 0", "line 2: default_time_limit: must be greater than or equal to 1"),
        ("default_time_limit: 2d", "is above max_time_limit"),
        ("min_run_time: 5", "'5' is not a duration"),
        ("max_grace: 60", "line 2: max_grace: '60' is not a duration"),
        ("output_per_user: 100", "line 2: output_per_user: '100' is not a size"),
        ("users: {a: {upload: 1G}}", "line 2: users a upload: no such key; did you mean uploads"),
        ("users: {a: }", "line 2: users a gpus: must be a valid integer"),
        ("teams: {a: [x], b: [x]}", "line 2: teams: x is in both a and b"),
        ("teams: {a: {members: x, gpu: 1}}", "teams a gpu: no such key; did you mean gpus"),
        ("teams: {a: {members: x, weight: 0}}", "teams a weight: must be greater than"),
        ("teams: {a: {members: x, weight: nan}}", "teams a weight: must be"),
        ("teams: {a: {gpus: 1}}", "teams a members: "),
        ("gpu_per_user: 1", "did you mean gpus_per_user"),
    ],
)
def test_a_bad_limit_is_refused_with_its_line(tmp_path, line, words):
    (tmp_path / "limits").write_text(f"max_time_limit: 1d\n{line}")
    with pytest.raises(InvalidRequestError, match=words):
        read_limits(tmp_path / "limits")


def test_a_file_that_can_no_longer_be_reached_lifts_no_limit(tmp_path):
    path = tmp_path / "limits"
    path.write_text("gpus_per_user: 1")
    limits = LimitsFile(path, lambda _: None)
    path.unlink()
    path.symlink_to(path)
    limits.reload()
    assert limits.current().gpus_per_user == 1
