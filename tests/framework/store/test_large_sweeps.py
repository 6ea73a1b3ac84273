"""What a sweep costs follows its members and its names, and never their product."""

import cProfile
import pstats

import pytest

from gangline.errors import InvalidRequestError
from gangline.framework.store import new_jobs
from gangline.spec import sweeps
from gangline.spec.model import parse_spec


def sweep_of(members, fixed_names, **fields):
    sweep = {f"k{n}": ["v"] for n in range(fixed_names)} | {"seed": list(range(members))}
    return parse_spec({"command": ["x", *(f"{{{n}}}" for n in sweep)], "sweep": sweep, **fields})


def members(spec):
    return new_jobs.members(new_jobs.new_job(1, spec, "ann", 0), spec)


def calls_to_make_members(spec):
    with cProfile.Profile() as profile:
        members(spec)
    return pstats.Stats(profile).total_calls


def test_names_with_one_value_add_nothing_to_the_cost_of_a_member():
    few, many = (calls_to_make_members(sweep_of(1000, names)) for names in (0, 1000))
    assert many < 2 * few


def test_names_with_one_value_make_way_for_those_that_tell_members_apart():
    assert [job.name for job in members(sweep_of(2, 1))] == ["x[k0=v,seed=0]", "x[k0=v,seed=1]"]
    assert [(job.name, job.public_name) for job in members(sweep_of(2, 1000))] == [
        ("x[seed=0]", "unnamed[seed=0]"),
        ("x[seed=1]", "unnamed[seed=1]"),
    ]
    (only,) = members(sweep_of(1, 1000, name="n{seed}"))
    assert only.name.startswith("n0[k0=v,k1=v,")
    assert len(only.name) == len("n0[]") + 200


def test_each_name_goes_with_its_members_values():
    sweep = {"a": ["1", "2"], "b": ["x"], "c": ["y", "z\n", "w" * 300]}
    spec = parse_spec({"command": ["{a}", "{b}"], "name": "{c}", "sweep": sweep})
    for place, job in enumerate(members(spec)):
        own = new_jobs.members_spec(spec, place)
        assert job.name == f"{own.name}[a={own.command[0]},b=x]"


def test_checking_a_sweep_compares_each_name_only_a_few_times():
    comparisons = []

    class Name(str):
        __hash__ = str.__hash__

        def __eq__(self, other):
            comparisons.append(other)
            return super().__eq__(other)

    sweep = {Name(f"k{n}"): ["v"] for n in range(500)}
    sweeps.check(sweep, {"command": ["x"], "output": "".join(f"{{{name}}}" for name in sweep)})
    assert len(sweep) <= len(comparisons) < 10 * len(sweep)


def test_conditions_that_every_member_would_repeat_are_limited():
    conditions = [f"attr.rack={'r' * 480}{n}" for n in range(32)]
    assert sweep_of(100, 0, require=conditions).require == conditions
    with pytest.raises(InvalidRequestError, match="more than the limit of 16 MiB"):
        sweep_of(10_000, 0, require=conditions)
