"""`gangline --help`, with the commands grouped by who needs them."""

from typing import Any

from typer.core import TyperGroup

GROUPS = {
    "Getting started": "demo login ui",
    "Running jobs": "run submit list status why logs wait cancel retry requeue update clean schema",
    "Inside a running job": "exec forward ssh-config stacks step",
    "Seeing the cluster": "devices usage limits reservations",
    "For admins": "serve doctor token cordon drain uncordon reserve strays backup",
    "For experiments": "cluster simulate",
}


class GroupedCommands(TyperGroup):
    def format_commands(self, ctx: Any, formatter: Any) -> None:
        """Click's own would cut each summary off at the end of its line."""
        width = max(map(len, " ".join(GROUPS.values()).split()))
        for title, names in GROUPS.items():
            with formatter.section(title):
                formatter.write_dl(
                    [
                        (name.ljust(width), self.commands[name].get_short_help_str(limit=200))
                        for name in names.split()
                    ]
                )
