"""Ways to look at a loaded cluster, and to make objects look as if they came from an API server."""

import io

import openpyxl

from tests.builders import live, owned_by, pod, resource


def pending(cluster):
    return [each.name.partition("/")[2] for each in cluster.snapshot.pods if not each.node]


def bound(cluster):
    return [each.name.partition("/")[2] for each in cluster.snapshot.pods if each.node]


def template_of(cluster, name):
    return next(each.template for each in cluster.snapshot.pods if name in (each.name, each.name.partition("/")[2]))


def requests_of(cluster, name):
    return dict(template_of(cluster, name).spec.requests)


def warned(cluster, words):
    return any(words in sentence for sentence in cluster.snapshot.warnings)


def default_ids(cluster):
    return {each.id for each in cluster.snapshot.defaults}


def caveats(cluster, **occasions):
    """Those of an answer that schedules the pending pods, by id."""
    snapshot = cluster.snapshot
    scheduled = [each.template for each in snapshot.pods if not each.node]
    return {each.id: each for each in snapshot.caveats_for(scheduled, **occasions)}


def has_caveat(cluster, words):
    return any(words in each.message for each in caveats(cluster).values())


def running(app, count, node="n", revision="abc", **fields):
    """The pods of a Deployment in a dump that lacks its ReplicaSet."""
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "metadata": {"name": f"{app}-{revision}"}}
    labels = {"app": app, "pod-template-hash": revision}
    made = [live(pod(f"{app}-{revision}-{index}", node=node, labels=labels, **fields)) for index in range(count)]
    return owned_by(owner, made)


def dumped(workload, node="n", **added):
    """A live Deployment, its ReplicaSet and its running pods, in whose specs admission has set those fields."""
    name = workload["metadata"]["name"]
    namespace = workload["metadata"]["namespace"]
    template = workload["spec"]["template"]
    revision = live(resource("apps/v1", "ReplicaSet", f"{name}-abc", namespace, spec=workload["spec"]))
    labels = {**template["metadata"]["labels"], "pod-template-hash": "abc"}
    spec = {**template["spec"], "nodeName": node, **added}
    names = [f"{name}-abc-{index}" for index in range(workload["spec"]["replicas"])]
    annotations = template["metadata"].get("annotations")
    made = [live(resource("v1", "Pod", each, namespace, labels, annotations, spec=spec)) for each in names]
    return [live(workload), *owned_by(live(workload), [revision]), *owned_by(revision, made)]


def refusals(cluster):
    return [each.message for each in cluster.snapshot.refused]


def limit_range(**item):
    return resource("v1", "LimitRange", "range", spec={"limits": [{"type": "Container", **item}]})


def quota(hard, **spec):
    return resource("v1", "ResourceQuota", "quota", spec={"hard": hard, **spec})


def vertical_autoscaler(target, mode="Auto", policy=None):
    """For the Deployment `web`. `target` is its recommendation for the container `main`, if it has one."""
    spec = {
        "targetRef": {"kind": "Deployment", "name": "web"},
        "updatePolicy": {"updateMode": mode},
        "resourcePolicy": {"containerPolicies": [policy] if policy else []},
    }
    recommendations = [{"containerName": "main", "target": target}] if target else []
    status = {"recommendation": {"containerRecommendations": recommendations}}
    return resource("autoscaling.k8s.io/v1", "VerticalPodAutoscaler", "web", spec=spec, status=status)


def saved(folder, name, content):
    path = folder / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def workbook(change=lambda book: None, **tabs):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in tabs.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    change(book)
    book.save(data := io.BytesIO())
    return data.getvalue()
