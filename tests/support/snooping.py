"""Collect all that the API, or Mesos, tells someone, so that a test can search it."""

import base64
import http.client
import json
import re

from fastapi.routing import iter_route_contexts

from gangline.client.api import Api
from gangline.framework.api import create_app

_QUERY = "fields=true&host=gpu-2&name={name}&task=none"
_BODIES = {"exec": {"command": ["env"]}}


def client(site, user, *flags):
    """Returns the user's token and API."""
    token = site.run("token", "create", user, *flags).stdout.strip()
    return token, Api(site.api.connection.url, token)


def _request(address, method, path, authorization, body):
    connection = http.client.HTTPConnection(address, timeout=60)
    headers = {"Authorization": authorization, "Content-Type": "application/json"}
    connection.request(method, path, None if method == "GET" else json.dumps(body), headers)
    response = connection.getresponse()
    text = response.read().decode()
    connection.close()
    assert response.status < 500, (method, path, text)
    return text


def _with_data_decoded(text):
    encoded = re.findall(r'"data": ?"([^"]*)"', text.replace("\\/", "/"))
    return text + "".join(base64.b64decode(each).decode(errors="replace") for each in encoded)


def every_answer(site, token, jobs, methods=("GET", "POST", "PATCH", "PUT", "DELETE")):
    """By request, the answer of each route that the app has, for each of these jobs."""
    answers = {}
    for route in iter_route_contexts(create_app(None).routes):
        for method in route.methods.intersection(methods):
            for path in {
                re.sub("{.*?}", "1", route.path.replace("{job_id}", str(j))) for j in jobs
            }:
                query = _QUERY.format(name="gpu-2" if path.endswith("host") else "")
                text = _request(
                    f"127.0.0.1:{site.port}",
                    method,
                    f"{path}?{query}",
                    f"Bearer {token}",
                    _BODIES.get(path.rpartition("/")[2], {}),
                )
                answers[f"{method} {path}"] = _with_data_decoded(text)
    return answers


def mesos_state(cluster, daemon):
    """A master's or an agent's state, in the old API's form and in the new one's."""
    credential = json.loads(cluster.credential_file.read_text())
    login = base64.b64encode("{principal}:{secret}".format(**credential).encode()).decode()
    answers = {
        f"{daemon.folder.name} {path}": _with_data_decoded(
            _request(daemon.address, method, path, f"Basic {login}", {"type": "GET_STATE"})
        )
        for method, path in (("GET", "/state"), ("POST", "/api/v1"))
    }
    assert all("frameworks" in text for text in answers.values())
    return answers


def file_contents(*folders):
    files = (path for folder in folders for path in folder.rglob("*") if path.is_file())
    return {str(path): path.read_bytes().decode("latin-1") for path in files}


def found(pattern, texts):
    """Each match with the name of the text that has it."""
    return {(name, match) for name, text in texts.items() for match in re.findall(pattern, text)}
