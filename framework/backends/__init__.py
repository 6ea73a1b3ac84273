"""Where offers come from and where tasks run."""
