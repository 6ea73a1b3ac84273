"""The scheduler's thread, and the output, uploads and metrics that it feeds."""
