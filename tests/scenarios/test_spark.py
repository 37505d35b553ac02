import pytest

import podfit
from podfit import InputError, load
from tests.builders import container
from tests.scenarios.helpers import (
    caveats,
    pending,
    requests_of,
    template_of,
)
from tests.scenarios.job_builders import GPU, MI, TWO_NODES, fits, running_spark, spark, survives


@pytest.mark.parametrize(
    ("given", "mebibytes"),
    [
        (spark(), 1024 + 384),
        (spark(executor={"memory": "8g"}), 8192 + 819),
        (spark(executor={"memory": "8G"}, type="Python"), 8192 + 3276),
        (spark(executor={"memory": "8g", "memoryOverhead": "100"}), 8192 + 100),
        (spark({"spark.executor.memory": "8g"}, memoryOverheadFactor="0.25"), 8192 + 2048),
        (spark({"spark.executor.memoryOverheadFactor": "1"}, memoryOverheadFactor="0.5"), 2048),
        (spark({"spark.executor.pyspark.memory": "512"}, type="Python"), 1024 + 409 + 512),
        (spark({"spark.memory.offHeap.enabled": "true", "spark.memory.offHeap.size": "1g"}), 1024 + 384 + 1024),
    ],
)
def test_an_executor_s_memory(given, mebibytes):
    assert requests_of(load(given), "j-exec-0") == {"cpu": 1000, "memory": mebibytes * MI}


def test_a_spark_pod_s_other_fields():
    executor = {"cores": 4, "coreRequest": "500m", "gpu": {"name": GPU, "quantity": 2}, "sidecars": [container("s", 1)]}
    cluster = load(spark({"spark.kubernetes.executor.node.selector.pool": "a"}, {"cores": 2}, executor))
    assert requests_of(cluster, "j-driver")["cpu"] == 2000
    assert requests_of(cluster, "j-exec-0") == {"cpu": 1500, "memory": 1408 * MI, GPU: 2}
    assert template_of(cluster, "j-exec-0").spec.node_selector == (("pool", "a"),)
    assert set(caveats(load(spark({"spark.kubernetes.executor.podTemplateFile": "a.yaml"})))) == {"spark-settings"}
    with pytest.raises(InputError, match=r"SparkApplication default/j: spark.driver.memory: '4Gi' is not a size"):
        fits(spark(driver={"memory": "4Gi"}))


def test_dynamic_allocation():
    given = spark(dynamicAllocation={"enabled": True, "minExecutors": 1, "initialExecutors": 3, "maxExecutors": 9})
    assert [len(pending(load(given, hpa=each))) - 1 for each in ("min", "current", "max")] == [1, 3, 9]
    assert "autoscaler-growth" in caveats(load(spark({"spark.dynamicAllocation.enabled": "true"}), hpa="max"))


def test_a_spark_driver_that_is_never_restarted_does_not_survive_a_drain():
    assert not survives(TWO_NODES, running_spark("n-0"))
    run = podfit.simulate(load(TWO_NODES, running_spark("n-0")), events=[{"at": 5, "drain": "n-0"}])
    assert sum("driver" in name for name in run.pods["pod"]) == 1
