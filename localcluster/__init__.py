"""A real Mesos master and agents on this machine, for the demo and the tests."""
