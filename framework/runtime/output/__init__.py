"""The server's copy of the ranks' output, kept after the agents delete their sandboxes."""
