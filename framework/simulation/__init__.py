"""Replay a trace through the real core in virtual time."""
