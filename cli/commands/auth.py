"""Commands about tokens and signing in."""

import os
import sys
import time
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from gangline.cli.options import AsJson
from gangline.cli.render.stderr import say
from gangline.cli.render.tables import print_json, print_table
from gangline.client.connection import Connection
from gangline.errors import InvalidRequestError
from gangline.home import home, save_login
from gangline.protocol.api_types import NewToken, TokenView
from gangline.spec import reserved_env

app = typer.Typer()
tokens = typer.Typer(no_args_is_help=True, help="Create, list and revoke tokens.")
app.add_typer(tokens, name="token")


@tokens.command()
def create(
    user: Annotated[str, Argument(help="The Unix user that the token's jobs run as.")],
    admin: Annotated[bool, Option("--admin", help="May manage every job and token.")] = False,
) -> None:
    """Print a new token. It cannot be shown again."""
    print(
        Connection().request("POST", "/v1/tokens", NewToken, {"user": user, "admin": admin}).token
    )


@tokens.command("list")
def list_tokens(as_json: AsJson = False) -> None:
    """List your tokens, or for an admin everyone's."""
    found = Connection().request("GET", "/v1/tokens", list[TokenView])
    if as_json:
        print_json({"tokens": found})
        return
    print_table(
        ("ID", "USER", "ADMIN", "CREATED"),
        (
            (
                t.id,
                t.user,
                "yes" if t.admin else "no",
                time.strftime("%F %T", time.localtime(t.created_at)),
            )
            for t in found
        ),
    )


@tokens.command()
def revoke(token_id: Annotated[int, Argument(metavar="ID", help="From `token list`.")]) -> None:
    """Revoke a token. Its user's jobs are not affected."""
    token = Connection().request("DELETE", f"/v1/tokens/{token_id}", TokenView)
    say(f"revoked token {token.id} of {token.user}")


@app.command()
def login(
    url: Annotated[str, Argument(metavar="URL")],
    ca_file: Annotated[
        Path | None, Option(exists=True, dir_okay=False, help="The server's CA certificate.")
    ] = None,
) -> None:
    """Save a server and a token, read from GANGLINE_TOKEN, a prompt or standard input."""
    token = os.environ.get(reserved_env.TOKEN) or (
        typer.prompt("Token", hide_input=True) if sys.stdin.isatty() else sys.stdin.readline()
    )
    if not token.strip():
        raise InvalidRequestError(
            "no token was given; an admin makes one with `gangline token create`"
        )
    connection = Connection(url, token, ca_file)
    caller = connection.request("GET", "/v1/whoami", TokenView)
    save_login(home(), connection.url, connection.token, connection.ca_file)
    say(f"logged in to {connection.url} as {caller.user}")


@app.command()
def ui(
    no_browser: Annotated[bool, Option("--no-browser", help="Only print the link.")] = False,
) -> None:
    """Open the dashboard, with a sign-in link that works once, within five minutes."""
    import webbrowser

    connection = Connection()
    link = f"{connection.url}/#ticket={connection.request('POST', '/ui/tickets', str)}"
    print(link, flush=True)
    if not no_browser and not webbrowser.open(link):
        say("found no browser; open that link yourself")
