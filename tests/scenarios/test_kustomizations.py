import pytest
import yaml

import podfit
from tests.builders import deployment, node
from tests.scenarios.helpers import caveats, pending, saved

PATCH = "apiVersion: apps/v1\nkind: Deployment\nmetadata: {name: web}\nspec: {replicas: 1}\n"


@pytest.fixture
def folder(tmp_path):
    saved(tmp_path, "base/web.yaml", yaml.dump(deployment("web", 3, cpu=1)))
    saved(tmp_path, "base/kustomization.yaml", "resources: [web.yaml]")
    return tmp_path


@pytest.mark.parametrize("field", ["patches: [{path: few.yaml}]", "patchesStrategicMerge: [./few.yaml]"])
def test_a_patch_is_not_taken_for_an_object(folder, field):
    saved(folder, "dev/few.yaml", PATCH)
    saved(folder, "dev/kustomization.yaml", f"resources: [../base]\n{field}")
    cluster = podfit.load(folder)
    assert (len(pending(cluster)), set(caveats(cluster))) == (3, {"kustomization"})


def test_a_kustomization_may_overturn_a_no(folder):
    nodes = node("n", cpu=2)
    assert podfit.place(podfit.load(nodes, folder), fixes=False).fits is False
    saved(folder, "base/kustomization.yaml", "resources: [web.yaml]\nreplicas: [{name: web, count: 1}]")
    assert podfit.place(podfit.load(nodes, folder), fixes=False).fits is None


def test_a_manifest_that_it_leaves_out_is_a_difference(folder):
    saved(folder, "base/old.yaml", yaml.dump(deployment("old")))
    assert "it leaves out old.yaml" in caveats(podfit.load(folder))["kustomization"].message


def test_so_is_one_in_a_folder_that_it_does_not_reach(folder):
    saved(folder, "kustomization.yaml", "resources: [base]")
    assert not caveats(podfit.load(folder))
    saved(folder, "old/old.yaml", yaml.dump(deployment("old")))
    saved(folder, "old/kustomization.yaml", "resources: [old.yaml]")
    assert "it leaves out old/old.yaml" in caveats(podfit.load(folder))["kustomization"].message


@pytest.mark.parametrize("field", ["images: [{name: app, newTag: v2}]", "configMapGenerator: [{name: settings}]"])
def test_a_new_image_or_config_map_is_a_doubt_only_of_a_rollout(folder, field):
    cluster = podfit.load(node("n", cpu=3), folder)
    assert podfit.rollout(cluster, apply=folder).finishes is True
    saved(folder, "base/kustomization.yaml", f"resources: [web.yaml]\n{field}")
    answer = podfit.rollout(cluster, apply=folder)
    assert (answer.finishes, list(answer.caveats["id"])) == (None, ["kustomized-templates"])
    assert podfit.place(podfit.load(node("n", cpu=3), folder)).fits is True


def test_the_file_of_a_generator_is_not_left_out(folder):
    saved(folder, "base/app.yaml", "port: 80")
    saved(folder, "base/kustomization.yaml", "resources: [web.yaml]\nconfigMapGenerator: [{files: [a=app.yaml]}]")
    assert "kustomization" not in caveats(podfit.load(folder))


def test_a_kustomization_of_flux_brings_pods_that_the_input_lacks():
    flux = {"apiVersion": "kustomize.toolkit.fluxcd.io/v1", "kind": "Kustomization", "metadata": {"name": "apps"}}
    assert podfit.place(podfit.load(node("n"), deployment("web"), {**flux, "spec": {"path": "./apps"}})).fits is None


def test_an_error_beside_one_names_the_command(folder):
    saved(folder, "base/zz-unused-patch.yaml", PATCH)
    with pytest.raises(podfit.InputError, match="base has a kustomization, so give podfit the output of `kubectl"):
        podfit.load(folder)
