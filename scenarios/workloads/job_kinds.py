"""The training, batch and serving kinds. A new one is a function and a line in `OPERATORS`."""

from __future__ import annotations

from functools import partial

from podfit.scenarios.workloads.app_wrappers import APP_WRAPPER, app_wrapper
from podfit.scenarios.workloads.controllers import CONTROLLERS
from podfit.scenarios.workloads.expansion import Expander
from podfit.scenarios.workloads.job_sets import job_set
from podfit.scenarios.workloads.leader_worker_sets import leader_worker_set
from podfit.scenarios.workloads.ray import RAY_CLUSTER, RAY_JOB, RAY_SERVICE, ray_cluster, ray_job, ray_service
from podfit.scenarios.workloads.spark import SPARK_APPLICATION, spark_application
from podfit.scenarios.workloads.train_jobs import TRAIN_JOB, train_job
from podfit.scenarios.workloads.training import kubeflow_job, volcano_job

_SELF_CONTAINED: dict[tuple[str, str], Expander] = {
    ("kubeflow.org", "PyTorchJob"): partial(kubeflow_job, "pytorch"),
    ("kubeflow.org", "MPIJob"): partial(kubeflow_job, "mpi"),
    ("kubeflow.org", "TFJob"): partial(kubeflow_job, "tf"),
    ("kubeflow.org", "JAXJob"): partial(kubeflow_job, "jax"),
    ("kubeflow.org", "XGBoostJob"): partial(kubeflow_job, "xgb"),
    ("kubeflow.org", "PaddleJob"): partial(kubeflow_job, "paddle"),
    ("batch.volcano.sh", "Job"): volcano_job,
    ("jobset.x-k8s.io", "JobSet"): job_set,
    ("leaderworkerset.x-k8s.io", "LeaderWorkerSet"): leader_worker_set,
    RAY_CLUSTER: ray_cluster,
    RAY_JOB: ray_job,
    RAY_SERVICE: ray_service,
    SPARK_APPLICATION: spark_application,
}
WRAPPED_KINDS = _SELF_CONTAINED | {kind: each for kind, each in CONTROLLERS.items() if kind[1] != "DaemonSet"}
"""The workloads that are understood inside an AppWrapper."""
OPERATORS: dict[tuple[str, str], Expander] = {
    **_SELF_CONTAINED,
    TRAIN_JOB: train_job,
    APP_WRAPPER: partial(app_wrapper, WRAPPED_KINDS),
}
