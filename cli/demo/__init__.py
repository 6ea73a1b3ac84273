"""`gangline demo`, and the local Mesos that it shares with `gangline cluster`."""
