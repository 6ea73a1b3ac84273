"""What `--image` and `--mount` take. Nothing here needs Apptainer or contacts a registry."""

import base64
import json

import pytest

from gangline.client.images import login_field
from gangline.errors import InvalidRequestError
from gangline.images.mounts import parse_mount
from gangline.images.references import parse_image
from gangline.spec.jobfile import read_job
from gangline.spec.model import parse_spec

DIGEST = f"sha256:{'a' * 64}"


@pytest.mark.parametrize(
    ("name", "parts"),
    [
        ("ubuntu", ("docker.io", "library/ubuntu", "latest", None)),
        ("python:3.11-slim", ("docker.io", "library/python", "3.11-slim", None)),
        ("index.docker.io/ubuntu", ("docker.io", "library/ubuntu", "latest", None)),
        (
            "pytorch/pytorch:2.5.1-cuda12.4",
            ("docker.io", "pytorch/pytorch", "2.5.1-cuda12.4", None),
        ),
        ("example.com/a/b__c/d--e:V_1", ("example.com", "a/b__c/d--e", "V_1", None)),
        ("localhost/a", ("localhost", "a", "latest", None)),
        ("localhost:5000", ("docker.io", "library/localhost", "5000", None)),
        ("head:5000/a", ("head:5000", "a", "latest", None)),
        ("[::1]:5000/a:1", ("[::1]:5000", "a", "1", None)),
        (f"a/b:1@{DIGEST}", ("docker.io", "a/b", "1", DIGEST)),
        ("oci-archive:/a b/c:d.tar", ("oci-archive", "/a b/c:d.tar")),
    ],
)
def test_names_are_read_as_docker_reads_them(name, parts):
    assert parse_image(name) == parts


def test_only_loopback_counts_as_loopback():
    hosts = ["localhost", "127.0.0.2:1", "[::1]", "[::1]:1", "10.0.0.1", "127.0.0.1.example.com"]
    found = [parse_image(f"{host}/a").on_loopback for host in hosts]
    assert found == [True] * 4 + [False] * 2


@pytest.mark.parametrize(
    ("text", "mount"),
    [
        ("/a", ("/a", "/a", False)),
        ("/a/:ro", ("/a", "/a", True)),
        ("/a:/b:ro", ("/a", "/b", True)),
        ("//a, b:/b/../c:rw", ("/a, b", "/c", False)),
    ],
)
def test_mounts(text, mount):
    assert parse_mount(text) == mount


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"image": "PyTorch"}, "lower case"),
        ({"image": ""}, "not an image's name"),
        ({"image": "a" * 300 + "/" * 300}, "not an image's name"),
        ({"image": "a@sha256:12"}, "not an image's name"),
        ({"image": "docker://ubuntu"}, "leave out docker://"),
        ({"image": "./a.tar"}, "docker-archive:PATH"),
        ({"image": "docker-archive:a.tar"}, "absolute path"),
        ({"image": "a", "mount": "/a:b"}, r"SRC\[:DST\]"),
        ({"image": "a", "mount": "/a:/b:Z"}, r"SRC\[:DST\]"),
        ({"image": "a", "mount": "/"}, "hide the whole image"),
        ({"image": "a", "image_digest": "../../etc"}, "image_digest"),
        ({"command": ["true"], "mount": "/a"}, "mount goes with an image"),
        ({}, "no command"),
    ],
)
def test_bad_fields_are_refused_with_their_cause(fields, words):
    with pytest.raises(InvalidRequestError, match=words):
        parse_spec(fields)


def test_a_job_files_paths_are_made_absolute(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", "/home/user")
    (tmp_path / "job.yaml").write_text("image: oci-archive:a.tar\nmount: ~/data:/data:ro\n")
    assert read_job(tmp_path / "job.yaml", {"mount": ["out"]}) == {
        "image": f"oci-archive:{tmp_path}/a.tar",
        "mount": [f"{tmp_path}/out", "/home/user/data:/data:ro"],
    }


def test_only_the_login_of_the_images_registry_is_taken(tmp_path, monkeypatch):
    helper = tmp_path / "docker-credential-test"
    helper.write_text("#!/bin/sh\necho '" + json.dumps({"Username": "h", "Secret": "3"}) + "'")
    helper.chmod(0o755)
    logins = {"https://index.docker.io/v1/": b"hub:1", "example.com": b"own:2:2"}
    config = {
        "auths": {key: {"auth": base64.b64encode(each).decode()} for key, each in logins.items()},
        "credHelpers": {"helped.example.com": "test", "broken.example.com": "absent"},
    }
    (tmp_path / "config.json").write_text(json.dumps(config))
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    names = ["a/b", "example.com/a", "helped.example.com/a", "other.example.com/a"]
    found = [list(login_field(name).get("image_login", {}).values()) for name in names]
    assert found == [["hub", "1"], ["own", "2:2"], ["h", "3"], []]
    with pytest.raises(InvalidRequestError, match="docker-credential-absent"):
        login_field("broken.example.com/a")
