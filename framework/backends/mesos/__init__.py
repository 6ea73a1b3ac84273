"""The backend that talks to a Mesos master, through pymesos."""
