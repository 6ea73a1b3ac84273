"""Warnings about a job's command, given when it is submitted."""
