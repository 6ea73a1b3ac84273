import json

import pytest

TRACE = "job,user,submit_s,duration_s,gpus\nlong,u1,0,36000,16\nshort,u2,600,60,1\n"


@pytest.fixture
def trace(site):
    (site.folder / "trace.csv").write_text(TRACE)
    return site.folder / "trace.csv"


def test_a_replay_prints_waits_and_writes_a_schedule_and_a_plot(site, trace):
    printed = site.run(
        "simulate", trace, "--nodes", 2, "--schedule", "s.csv", "--plot", "p.png"
    ).stdout
    assert "mean wait 17700 s" in " ".join(printed.split())
    assert (site.folder / "s.csv").read_text().split() == [
        "job,start_s,end_s,node,gpus", "long,0,36000,0,8", "long,0,36000,1,8",
        "short,36000,36060,0,1",
    ]  # fmt: skip
    assert (site.folder / "p.png").read_bytes().startswith(b"\x89PNG")


def test_each_preemption_adds_the_restart_cost(site, trace):
    summary = site.json("simulate", trace, "--nodes", 2, "--preemptible", "--restart-cost", "100s")
    assert (summary["preemptions"], round(summary["worst_gang_wait_s"])) == (1, 160)


def test_time_limits_let_a_job_be_backfilled_and_stop_one_that_outlasts_its_own(site, trace):
    rows = "a,u,0,5000,8,1000\ngang,u,1,10,16,\nshort,u,2,10,1,100\nlong,u,2,10,1,\n"
    trace.write_text(f"job,user,submit_s,duration_s,gpus,time_limit_s\n{rows}")
    site.run("simulate", trace, "--nodes", 2, "--schedule", "s.csv")
    starts = dict(line.split(",")[:2] for line in (site.folder / "s.csv").read_text().split()[1:])
    assert starts == {"a": "0", "short": "2", "gang": "1000", "long": "1010"}


def test_a_spreadsheets_copy_reads_the_same(site, trace):
    expected = site.json("simulate", trace, "--nodes", 2)
    trace.write_bytes(
        f"My trace\n\n{TRACE.upper()},,,,\nTotal,,600,36060,17\n".replace(",", ";").encode("utf-16")
    )
    assert site.json("simulate", trace, "--nodes", 2) == expected


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (TRACE + "x,u,1,soon,1", "line 4: duration_s is 'soon'"),
        (TRACE.replace(",", ";") + "x;u;1;36.000;1", "write 36000 or 36.0000"),
        ("a,b", "needs a header"),
        (TRACE + "x,u,1,1,0.5", "line 4: gpus is 0.5, and must be a whole number"),
        ("job,user,submit_s,duration_s,gpus\nx,u,1,1,0", "has no job with a GPU"),
        (TRACE + "x,u,1,1,17", "job x needs 17"),
    ],
)
def test_a_bad_trace_is_refused_with_its_cause(site, trace, text, words):
    trace.write_text(text)
    assert words in site.run("simulate", trace, "--nodes", 2, code=2).stderr


def test_a_job_whose_name_starts_like_a_comment_is_replayed(site, trace):
    comments = "# a note\n#note, with a comma\n# old,u,0,1,1\n#job,user,submit_s,duration_s,gpus\n"
    trace.write_text(TRACE + comments + "#1,u,0,1,1\n#N/A,u,0,1,1\n")
    assert site.json("simulate", trace, "--nodes", 2)["jobs"] == 4


def test_jobs_with_no_gpu_are_left_out_and_counted(site, trace):
    expected = site.json("simulate", trace, "--nodes", 2)
    trace.write_text(TRACE + "etl,u3,5,900,0\nreport,u3,7,0,0.0\n")
    result = site.run("simulate", trace, "--nodes", 2, "--json")
    assert json.loads(result.stdout) == expected
    assert "left out 2 jobs with no GPU" in result.stderr
