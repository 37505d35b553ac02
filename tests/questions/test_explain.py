import podfit
from tests import builders as build


def test_the_verdict_says_that_other_pending_pods_compete():
    assert "1 other pending pod" in podfit.explain(podfit.load(build.node("n"), *build.pods("p", 2, 3)), "p-1").verdict
    assert podfit.explain(podfit.load(build.node("n"), build.pod("p", 3)), "p").verdict.endswith("n scores best.")


def test_the_verdict_says_that_a_gang_cannot_start():
    cluster = podfit.load(build.node("n"), build.pod_group("job", 2), build.pod("p", 1, gang="job"))
    assert "its gang cannot start" in podfit.explain(cluster, "p").verdict
