"""Seeded catalogs and demand for `size`, and its answer turned into objects as a user would turn it."""

import copy
import json
import subprocess

import yaml

from tests import builders
from tests.builders import ZONE, as_list
from tests.kube.control_plane import find_program
from tests.live.manifests import POOL, random_workloads, ready_node
from tests.live.view import name_of

ADDED = "added"
"""The namespace of the workloads that are added to a running cluster, whose own have the same names."""
FAMILIES = {"compute": (1, 0.9), "general": (2, 1.0), "memory": (4, 1.3)}
"""The GiB and the price of one core."""


def zones_of(nodes):
    return sorted({node["metadata"]["labels"][ZONE] for node in nodes})


def random_catalog(random, nodes):
    """Three to six types for the general pool, and two for the second pool if those nodes have one."""
    sizes = [(family, cpu) for family in FAMILIES for cpu in (1, 2, 4, 8)]
    sizes.remove(("memory", 4))
    chosen = [("memory", 4), *random.sample(sizes, random.randint(2, 5))]  # The first holds any one pod.
    rows = [_catalog_row(random, family, cpu, "general", "") for family, cpu in chosen]
    if special := [node for node in nodes if node["metadata"]["labels"][POOL] == "special"]:
        taints = f"{POOL}=special:NoSchedule" if special[0]["spec"].get("taints") else ""
        rows += [_catalog_row(random, "memory", cpu, "special", taints) for cpu in (2, 4)]
    return rows


def _catalog_row(random, family, cpu, pool, taints):
    gibibytes, price = FAMILIES[family]
    return {
        "name": f"{pool}-{family}-{cpu}",
        "cpu": cpu,
        "memory": f"{cpu * gibibytes}Gi",
        "pods": 110,
        "price": round(cpu * price * random.uniform(0.9, 1.1), 2),
        "labels": f"{POOL}={pool}",
        "taints": taints,
    }


def added_workloads(random, nodes, load):
    """In a namespace of their own. DaemonSets have no host port, which one that runs already may hold."""
    objects = copy.deepcopy(random_workloads(random, nodes, load))
    for obj in objects:
        obj["metadata"]["namespace"] = ADDED
        if obj["kind"] == "DaemonSet":
            obj["spec"]["template"]["spec"]["containers"][0].pop("ports", None)
    return objects


def bought_nodes(answer, catalog):
    """A Node for each row of the answer's `nodes`, with the room that the catalog gives its type."""
    types = {row["name"]: row for row in catalog}
    nodes = []
    for row in answer.to_dict()["nodes"]:
        room = {field: types[row["type"]][field] for field in ("cpu", "memory", "pods")}
        labels = dict(each.split("=") for each in _items(row["labels"]))
        taints = [builders.taint(*each.replace(":", "=").split("=")) for each in _items(row["taints"])]
        nodes.append(ready_node(row["name"], zone=row["zone"], labels=labels, taints=taints, **room))
    return nodes


def _items(cell):
    return cell.split(",") if cell else []


def kustomized(answer, workloads, folder):
    """The workloads as `kubectl kustomize` builds them with the exported component."""
    answer.export(folder / "fleet", overwrite=True)
    (folder / "workloads.json").write_text(json.dumps(as_list(workloads)))
    (folder / "kustomization.yaml").write_text(json.dumps({"resources": ["workloads.json"], "components": ["fleet"]}))
    built = subprocess.run([find_program("kubectl"), "kustomize", folder], capture_output=True, text=True)
    if built.returncode:
        raise RuntimeError(f"kubectl kustomize failed: {built.stderr}")
    return list(yaml.safe_load_all(built.stdout))


def to_create_first(answer, workloads):
    """The DaemonSets that the summary names for that."""
    advice = " ".join(each for each in answer.overview().steps.items if "DaemonSets before" in each)
    daemon_sets = [obj for obj in workloads if obj["kind"] == "DaemonSet"]
    return [obj for obj in daemon_sets if f"{obj['metadata']['namespace']}/{name_of(obj)}" in advice]
