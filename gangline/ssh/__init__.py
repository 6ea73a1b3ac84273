"""SSH to a task: what its callers, which are clients, the server and steps, have in common."""
