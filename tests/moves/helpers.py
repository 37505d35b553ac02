import podfit
from tests import builders as build
from tests.moves import oracle


def running(app, hosts, *amounts, **fields):
    """Pods of one app that have an owner, one on each of `hosts`."""
    labels = {"app": app, **fields.pop("labels", {})}
    pods = [
        build.pod(f"{app}-{index}", *amounts, node=host, labels=labels, **fields) for index, host in enumerate(hosts)
    ]
    return oracle.owned(*pods)


def priced(price, *nodes):
    return [{**node, "metadata": {**node["metadata"], "annotations": {oracle.PRICE: str(price)}}} for node in nodes]


def consolidate(*objects, policy="optimal", **options):
    return podfit.consolidate(podfit.load(*objects), policy=policy, deterministic=True, **options).to_dict()


def make_room(*objects, **options):
    return podfit.make_room(podfit.load(*objects), policy="optimal", deterministic=True, **options).to_dict()


def names(rows):
    return sorted(row["pod"].removeprefix("default/") for row in rows)
