"""A no is not claimed where deleting a workload that the release drops may free it."""

import msgspec
import pytest

import podfit
from podfit.scenarios.formats.excerpts import RESOURCES, excerpt
from tests import builders as b
from tests.releases.helpers import roll, running

HELM = {"labels": {"app.kubernetes.io/managed-by": "Helm", "app.kubernetes.io/instance": "shop"}}
STORED = {"annotations": {"meta.helm.sh/release-name": "shop", "meta.helm.sh/release-namespace": "default"}}
ARGO_CD = {"annotations": {"argocd.argoproj.io/tracking-id": "shop:apps/Deployment:default/web"}}
BY_LABEL = {"labels": {"app.kubernetes.io/instance": "shop"}}
FLUX = {"labels": {"kustomize.toolkit.fluxcd.io/name": "shop"}}


def workload(name, marks, cpu=2, image="app:1"):
    return b.with_metadata(b.deployment(name, 1, cpu=cpu, image=image), **marks)


def cluster(of_web, of_old):
    pods = [running(workload("web", of_web), ["n"]), running(workload("old", of_old), ["n"])]
    return podfit.load(b.node("n", cpu=5), pods)


def release(cluster, marks, cpu=2, **options):
    return roll(cluster, workload("web", marks, cpu, "app:2"), time_limit=0.5, **options)


@pytest.mark.parametrize(
    ("live", "applied"), [(HELM, HELM), (STORED, HELM), (STORED, {}), (ARGO_CD, {}), (FLUX, {}), (BY_LABEL, {})]
)
def test_the_room_of_a_dropped_workload_forbids_a_no(live, applied):
    given = cluster(live, live)
    answer = release(given, applied)
    assert answer.finishes is None
    assert "Deployment/default/old" in answer.describe()
    assert "cluster.remove" in answer.describe()
    assert release(given.remove("Deployment/default/old"), applied).finishes is True
    assert release(given, applied, assume="workload-dropped").finishes is False


@pytest.mark.parametrize(
    "marks",
    [
        {},
        {"labels": HELM["labels"] | {"app.kubernetes.io/instance": "other"}},
        HELM | {"annotations": {"helm.sh/resource-policy": "keep"}},
        HELM | {"annotations": {"kustomize.toolkit.fluxcd.io/reconcile": "disabled"}},
    ],
)
def test_a_workload_that_nothing_prunes_leaves_the_no(marks):
    assert release(cluster(HELM, marks), HELM).finishes is False


@pytest.mark.parametrize(("cpu", "finishes"), [(1, True), (4, False)])
def test_a_verdict_that_the_room_does_not_change_stays(cpu, finishes):
    answer = release(cluster(HELM, HELM), HELM, cpu)
    assert answer.finishes is finishes
    assert "cluster.remove" not in answer.describe()


def test_a_snapshot_keeps_the_marks():
    deployments = next(each for each in RESOURCES if each.name.startswith("deployments"))
    saved = excerpt(msgspec.Raw(msgspec.json.encode(b.live(workload("web", STORED)))), deployments)
    assert STORED["annotations"].items() <= saved["metadata"]["annotations"].items()
