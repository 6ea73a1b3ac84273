"""Look at what the server has kept of a job's output."""


def copied(site, job, attempt=1):
    """The server's copy, read from its disk, since asking for the output would have it copied."""
    paths = sorted((site.home / "logs").glob(f"{job}/{job}.{attempt}.*/rank-*.log"))
    return "".join(path.read_text() for path in paths)


def problems(site, job):
    return [chunk.problem for chunk in site.api.logs(job) if chunk and chunk.problem]
