"""The settings of an operator's resource for which it restarts pods, although their size and rules stay the same."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from podfit.scenarios.formats.decoding import Document
from podfit.scenarios.inventory import Manifest
from podfit.scenarios.workloads.expansion import digest
from podfit.scenarios.workloads.template_digests import canonical, field_at, items_at

RESTART_DIGESTS = "podfit/restart-digests"
"""The annotation in which a snapshot, which leaves those settings out, keeps `restart_digests`."""
_OF_MONITORING = """containers initContainers volumes volumeMounts securityContext serviceAccountName serviceName
    podMetadata logLevel logFormat externalUrl routePrefix secrets configMaps enableFeatures additionalArgs portName
    listenLocal imagePullPolicy imagePullSecrets automountServiceAccountToken enableServiceLinks hostAliases hostUsers
    dnsPolicy dnsConfig terminationGracePeriodSeconds web.tlsConfig"""
_OF_THANOS = """image version additionalArgs volumeMounts logLevel logFormat objectStorageConfig objectStorageConfigFile
    tracingConfig tracingConfigFile grpcServerTlsConfig listenLocal grpcListenLocal httpListenLocal minTime readyTimeout
    getConfigInterval getConfigTimeout"""
_OF_PROMETHEUS = """walCompression query rules enableAdminAPI enableRemoteWriteReceiver enableOTLPReceiver
    remoteWriteReceiverMessageVersions disableCompaction reloadStrategy web.pageTitle web.maxConnections"""
_OF_ALERTMANAGER = """retention additionalPeers clusterAdvertiseAddress clusterGossipInterval clusterLabel
    clusterPeerTimeout clusterPushpullInterval forceEnableClusterMode limits web.getConcurrency web.timeout
    alertmanagerConfiguration.templates"""
_OF_POSTGRES = """env envFrom projectedVolumeTemplate ephemeralVolumeSource ephemeralVolumesSizeLimit logLevel
    securityContext podSecurityContext seccompProfile serviceAccountName startDelay stopDelay livenessProbeTimeout
    probes.startup probes.readiness postgresql.extensions postgresql.shared_preload_libraries"""
_OF_STRIMZI = "config jvmOptions jmxOptions template rack metricsConfig livenessProbe readinessProbe"
_OF_BROKERS = "listeners authorization quotas tieredStorage brokerRackInitImage"
_OF_CONNECT = """bootstrapServers tls authentication build plugins tracing groupId configStorageTopic offsetStorageTopic
    statusStorageTopic clientRackInitImage"""
_OF_ELASTIC = "http.tls secureSettings monitoring"


def _paths(*texts: str, under: str = "") -> list[str]:
    return [f"{under}{name}" for text in texts for name in text.split()]


_PATHS = {
    ("monitoring.coreos.com", "Prometheus"): _paths(_OF_MONITORING, _OF_PROMETHEUS)
    + _paths(_OF_THANOS, under="thanos."),
    ("monitoring.coreos.com", "Alertmanager"): _paths(_OF_MONITORING, _OF_ALERTMANAGER),
    ("postgresql.cnpg.io", "Cluster"): _paths(_OF_POSTGRES),
    ("kafka.strimzi.io", "Kafka"): _paths(_OF_STRIMZI, _OF_BROKERS, under="kafka."),
    ("kafka.strimzi.io", "KafkaNodePool"): _paths("jvmOptions template roles"),
    ("kafka.strimzi.io", "KafkaConnect"): _paths(_OF_STRIMZI, _OF_CONNECT),
    ("elasticsearch.k8s.elastic.co", "Elasticsearch"): _paths(_OF_ELASTIC),
    ("kibana.k8s.elastic.co", "Kibana"): _paths(_OF_ELASTIC, "config podTemplate"),
}
"""Under `spec`. What an operator reloads, such as Prometheus' scrape settings, is not among them."""
RESTARTING_KINDS = frozenset(_PATHS)
_RETENTION = "retention"
"""The key of the digest of a Prometheus' retention, which is a flag before 3.11 and may be reloaded from then on."""
_DEFAULTS: Mapping[str, Mapping[str, Any]] = {
    "Prometheus": {"portName": "web", "logLevel": "info", "logFormat": "logfmt", "routePrefix": "/"},
    "Alertmanager": {
        "portName": "web",
        "logLevel": "info",
        "logFormat": "logfmt",
        "routePrefix": "/",
        "retention": "120h",
    },
    "Cluster": {
        "logLevel": "info",
        "startDelay": 3600,
        "stopDelay": 1800,
        "max_worker_processes": "32",
        "max_replication_slots": "32",
        "wal_level": "logical",
        "wal_log_hints": "on",
    },
}
"""By kind: the values that mean the same as none. A live resource has some of them although its manifest does not."""
_ON_BY_DEFAULT = ("walCompression", "automountServiceAccountToken", "enableServiceLinks", "hostUsers")
"""The switches for which `false` is not the same as none."""
_MANAGED_LIBRARIES = ("auto_explain", "pg_failover_slots", "pg_stat_statements", "pgaudit")
"""CloudNativePG preloads each of these while some parameter has its prefix."""
_READ_AT_START = frozenset(
    """shared_buffers max_connections superuser_reserved_connections reserved_connections huge_pages wal_buffers
    wal_level wal_log_hints max_wal_senders max_replication_slots max_worker_processes max_logical_replication_workers
    max_locks_per_transaction max_pred_locks_per_transaction max_prepared_transactions max_files_per_process
    autovacuum_max_workers autovacuum_freeze_max_age autovacuum_multixact_freeze_max_age track_commit_timestamp
    track_activity_query_size io_method pg_stat_statements.max""".split()  # noqa: SIM905
)
"""The parameters of PostgreSQL that take a restart."""


def restart_digests(document: Document) -> dict[str, str]:
    """Digests of a resource's settings that restart pods; empty for a kind that has none.

    The key of each is the end of the names of the workloads that it is for, or else `_RETENTION`.
    """
    kind = str(document.get("kind"))
    paths = _PATHS.get((str(document.get("apiVersion")).rpartition("/")[0], kind))
    if paths is None:
        return {}
    spec = document.get("spec")
    given = {path: field_at(spec, *path.split(".")) for path in paths} | _postgres_parameters(spec)
    settings = {name: value for name, value in given.items() if _is_set(kind, name, value)}
    node_sets = {
        f"-es-{field_at(each, 'name')}": {key: field_at(each, key) for key in ("config", "podTemplate")}
        for each in items_at(spec, "nodeSets")
    }
    digests = {end: digest(canonical(settings | own, "")) for end, own in (node_sets or {"": {}}).items()}
    if kind == "Prometheus":
        size = field_at(spec, "retentionSize") or ""
        digests[_RETENTION] = digest(field_at(spec, "retention") or ("" if size else "24h"), size)
    return digests


def _postgres_parameters(spec: Any) -> Document:
    """Those that take a restart, and the libraries that parameters bring in."""
    parameters = field_at(spec, "postgresql", "parameters")
    if not isinstance(parameters, dict):
        return {}
    prefixes = {name.partition(".")[0] for name in parameters}
    libraries = [each for each in _MANAGED_LIBRARIES if each in prefixes]
    return {"libraries": libraries} | {name: str(parameters[name]) for name in _READ_AT_START.intersection(parameters)}


def _is_set(kind: str, name: str, value: Any) -> bool:
    if name in _ON_BY_DEFAULT:
        return value is not None
    return bool(value) and value != _DEFAULTS.get(kind, {}).get(name)


def as_annotation(digests: Mapping[str, str]) -> dict[str, str]:
    return {RESTART_DIGESTS: ",".join(f"{end}={each}" for end, each in digests.items())} if digests else {}


def changed_settings(resource: Manifest) -> dict[str, str]:
    """The new digests of the settings that differ from the live namesake's, by the ends of the workloads' names."""
    changed = _changed_digests(resource)
    return {"": changed.pop(_RETENTION)} | changed if _RETENTION in changed else changed


def may_only_reload(resource: Manifest) -> bool:
    """Whether only the retention of a Prometheus changes, in a version for which a recent operator reloads that."""
    version = re.match(r"v?(\d+)\.(\d+)", str(field_at(resource.document(), "spec", "version")))
    is_old = version is not None and (int(version[1]), int(version[2])) < (3, 11)
    return not is_old and _changed_digests(resource).keys() == {_RETENTION}


def _changed_digests(resource: Manifest) -> dict[str, str]:
    if resource.live or resource.replaced is None:
        return {}
    new = _digests_of(resource)
    old = _digests_of(resource.replaced)
    return {end: each for end, each in new.items() if old.get(end, each) != each}


def _digests_of(resource: Manifest) -> dict[str, str]:
    if saved := resource.metadata.annotations.get(RESTART_DIGESTS):
        return {end: each for end, _, each in (pair.rpartition("=") for pair in saved.split(","))}
    return restart_digests(resource.document())
