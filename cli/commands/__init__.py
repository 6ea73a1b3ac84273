"""Each module has one group of commands."""
