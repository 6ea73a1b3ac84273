"""Runs a gang's ranks on one host: locks their devices, then starts, watches and stops them."""
