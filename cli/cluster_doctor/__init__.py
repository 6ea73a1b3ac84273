"""`gangline doctor --cluster`: check every free host with ordinary jobs."""
