"""Run a task's ranks in a container image.

The executor stays on the host. Apptainer unpacks the image into a cache, builds one container for
the task, and exits. Ranks join that container's namespaces but remain the executor's own children,
so signals, locks, monitoring and clean-up work as they do without an image.
"""
