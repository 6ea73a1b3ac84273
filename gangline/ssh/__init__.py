"""SSH code that a task's server shares with its callers: the commands, the API and steps."""
