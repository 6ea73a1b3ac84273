"""A task's SSH server, which carries `exec`, terminals, forwarded ports, files and steps.

It is a child of the executor, for three reasons. A terminal's processes leave the session by which
Mesos finds a task's, so something must outlive the executor to kill them. The executor may be root,
and this must be the job's user. And most jobs never need it, so it starts at the first connection.

Only `supervisor` and `setup` are loaded in the executor itself.
"""
