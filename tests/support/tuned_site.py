"""A site whose server first runs some Python, to shorten a timeout or lower a bound."""

import http.client
import json
import socket
import subprocess
import sys

from support.installation import Site


class TunedSite(Site):
    def __init__(self, folder, prelude=""):
        super().__init__(folder)
        self._program = f"{prelude}\nfrom gangline.cli.main import main; main()"

    def start(self, *arguments, **options):
        if arguments[0] != "serve":
            return super().start(*arguments, **options)
        command = [sys.executable, "-Pc", self._program, *map(str, arguments)]
        return subprocess.Popen(command, cwd=self.folder, env=self.env, **options)

    def token_for(self, user):
        return self.api.connection.request("POST", "/v1/tokens", dict, {"user": user})["token"]

    def connect(self, data=b""):
        client = socket.create_connection(("127.0.0.1", self.port), timeout=40)
        client.sendall(data)
        return client

    def head(self, method, path, *headers, token=None):
        lines = [f"{method} {path} HTTP/1.1", "Host: test", *headers]
        lines += [f"Authorization: Bearer {token or self.token}", "", ""]
        return "\r\n".join(lines).encode()

    def ask(self, method, path, body=b"", token=None):
        head = self.head(method, path, f"Content-Length: {len(body)}", token=token)
        with self.connect(head + body) as client:
            return answer(client)


def answer(client):
    """The status and the JSON of the response that arrives on this socket."""
    with http.client.HTTPResponse(client) as response:
        response.begin()
        return response.status, json.load(response)
