import podfit
from tests import builders as build


def running(app, hosts, *amounts, kind="ReplicaSet", **fields):
    """A pod on each of `hosts`, all of one controller that has the app's name. None stands for a pending pod."""
    owner = build.resource("batch/v1" if kind == "Job" else "apps/v1", kind, app)
    pods = [
        build.pod(f"{app}-{index}", *amounts, node=host, labels={"app": app}, **fields)
        for index, host in enumerate(hosts)
    ]
    return build.owned_by(owner, pods)


def upgrade(*objects, **options):
    return podfit.upgrade(podfit.load(*objects), deterministic=True, **options)


def blockers(answer):
    return [(row["pod"].removeprefix("default/"), row["kind"], row["checked"]) for row in answer.to_dict()["blockers"]]
