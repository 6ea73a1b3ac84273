"""Query the real Mesos master for its view of Gangline."""


def framework(cluster):
    (found,) = cluster.call("GET_FRAMEWORKS")["frameworks"]
    return found


def offered_gpus(cluster):
    resources = framework(cluster).get("offered_resources", [])
    return sum(r["scalar"]["value"] for r in resources if r["name"] == "gpus")


def live_tasks(cluster):
    return cluster.call("GET_TASKS").get("tasks", [])


def metric(cluster, name):
    metrics = cluster.call("GET_METRICS", timeout={"nanoseconds": 10**10})["metrics"]
    return sum(m["value"] for m in metrics if m["name"].endswith(name))
