"""Formats that two processes share. They may be of different releases, so only add fields."""
