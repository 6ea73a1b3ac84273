"""What a job is: its fields, and how files, requirements and sweeps are written.

This file imports nothing, so that `gangline submit` and the executor need not load pydantic.
"""
