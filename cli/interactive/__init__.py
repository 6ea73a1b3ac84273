"""Terminals, forwarded ports and stock SSH clients: the commands that enter a running job."""
