"""The OpenAPI description says what the server really answers."""

import http.client
import json
import re
import socket
from urllib.parse import quote

import jsonschema
import pytest

from support.tuned_site import TunedSite


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with TunedSite(tmp_path_factory.mktemp("site")).serve("--cpu-devices", 1) as site:
        site.finish(["echo", "hello"])
        yield site


def request(site, method, path, token, body=b""):
    head = site.head(method, path, f"Content-Length: {len(body)}", token=token)
    with (
        site.connect(head + body) as client,
        http.client.HTTPResponse(client) as response,
    ):
        response.begin()
        return response.status, response.headers, response.read()


@pytest.mark.parametrize(
    ("user", "job"), [("wrong", 1), ("alice", 1), ("owner", 1), ("owner", 999), ("owner", "x")]
)
def test_every_route_answers_as_described(site, user, job):
    token = {"wrong": "wrong", "alice": site.token_for("alice"), "owner": site.token}[user]
    description = site.ask("GET", "/v1/openapi.json")[1]
    for path, operations in description["paths"].items():
        target = re.sub("{.*}", "0", path.replace("{job_id}", str(job)))
        for method, operation in operations.items():
            assert "422" not in operation["responses"]
            status, headers, body = request(site, method.upper(), target, token)
            content = operation["responses"][str(status)]["content"][headers.get_content_type()]
            schema = content["schema"] | {"components": description["components"]}
            if "json" in headers.get_content_type():
                for line in filter(None, body.splitlines()):
                    jsonschema.Draft202012Validator(schema).validate(json.loads(line))


@pytest.mark.parametrize(
    ("method", "path", "status", "allowed"),
    [
        ("GET", "/v1/nothing", 404, None),
        ("PUT", "/v1/jobs", 405, "GET, POST"),
    ],
)
def test_a_wrong_route_is_refused_like_any_other_error(site, method, path, status, allowed):
    got, headers, body = request(site, method, path, site.token)
    assert (got, headers["Allow"]) == (status, allowed)
    assert f"no route {method} {path};" in json.loads(body)["error"]


@pytest.mark.parametrize("odd", ["\ud800", chr(0xDCFF), "\0", 10**30, -(10**30), 1e308], ids=ascii)
def test_values_that_schemathesis_rarely_makes_cause_no_server_error(site, odd):
    valid = {"target": socket.gethostname(), "host": socket.gethostname(), "user": "bob"}
    valid |= {"command": ["true"], "gpus": 64}
    in_query = quote(str(odd), errors="surrogatepass")
    for path, operations in site.ask("GET", "/v1/openapi.json")[1]["paths"].items():
        target = re.sub("{.*}", "0", path.replace("{job_id}", "1"))
        for method, operation in operations.items():
            names = [each["name"] for each in operation.get("parameters", ())]
            asked = [(f"{target}?{name}={in_query}", {}) for name in names]
            content = operation.get("requestBody", {}).get("content", {})
            fields = content.get("application/json", {}).get("schema", {}).get("properties", {})
            base = {name: valid[name] for name in fields.keys() & valid.keys()}
            # Digits alone would name an image on Docker Hub.
            keys = [key for key in (*fields, str(odd)) if key != "image" or isinstance(odd, str)]
            asked += [(target, base | {key: odd}) for key in keys if fields]
            for url, body in asked:
                sent = json.dumps(body).encode()
                assert request(site, method.upper(), url, site.token, sent)[0] < 500, (url, body)
    site.ask("POST", "/v1/uncordon", json.dumps({"target": valid["host"]}).encode())
