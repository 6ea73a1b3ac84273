"""Call the operator API of a master or an agent, for data that the scheduler API lacks."""

import contextlib
import http.client
import json

from addict import Dict

from gangline.framework.backends.mesos.settings import Credential


def operator_call(
    address: str, credential: Credential | None, kind: str, **arguments: object
) -> Dict:
    """Raises FileNotFoundError for a 404, and OSError for any other failure."""
    body = {"type": kind, **({kind.lower(): arguments} if arguments else {})}
    headers = {"Content-Type": "application/json", "Accept": "application/json"}
    if credential:
        headers["Authorization"] = credential.header
    with contextlib.closing(http.client.HTTPConnection(address, timeout=10)) as connection:
        try:
            connection.request("POST", "/api/v1", json.dumps(body), headers)
            response = connection.getresponse()
            if response.status == 200:
                return Dict(json.load(response).get(kind.lower(), {}))
        except (http.client.HTTPException, ValueError) as error:
            raise OSError(f"{address} gave a broken answer to {kind}") from error
    failure = FileNotFoundError if response.status == 404 else OSError
    raise failure(f"{address} answered {kind} with {response.status} {response.reason}")
