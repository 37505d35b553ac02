"""The settings of an operator's resource for which it restarts pods, although their size and rules stay the same."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from typing import Any

from msgspec.structs import replace

from podfit.scenarios.formats.decoding import Document
from podfit.scenarios.inventory import Manifest
from podfit.scenarios.operators.quiet_fields import FIELDS_OF_NODE_SET, QUIET_FIELDS, fields_beyond
from podfit.scenarios.workloads.expansion import digest
from podfit.scenarios.workloads.template_digests import RESTARTED_AT, canonical, field_at, items_at

RESTART_DIGESTS = "podfit/restart-digests"
"""The annotation in which a snapshot, which leaves those settings out, keeps `restart_digests`."""
MAY_RESTART = "podfit/may-restart"
"""Marks a resource whose live namesake is not in the input. The templates of its workloads get it as their restart
mark, so they roll."""

# The fields below were read in each operator's source as of August 2026.
_OF_MONITORING = """containers initContainers volumes volumeMounts securityContext serviceAccountName serviceName
    podMetadata logLevel logFormat externalUrl routePrefix secrets configMaps enableFeatures additionalArgs portName
    listenLocal imagePullPolicy imagePullSecrets automountServiceAccountToken enableServiceLinks hostAliases hostUsers
    dnsPolicy dnsConfig terminationGracePeriodSeconds web.tlsConfig baseImage tag sha"""
_OF_THANOS = """image version baseImage tag sha additionalArgs volumeMounts logLevel logFormat objectStorageConfig
    objectStorageConfigFile tracingConfig tracingConfigFile grpcServerTlsConfig listenLocal grpcListenLocal
    httpListenLocal minTime readyTimeout getConfigInterval getConfigTimeout blockSize"""
_OF_PROMETHEUS = """walCompression query rules enableAdminAPI enableRemoteWriteReceiver enableOTLPReceiver
    remoteWriteReceiverMessageVersions disableCompaction reloadStrategy web.pageTitle web.maxConnections
    maximumStartupDurationSeconds"""
_OF_ALERTMANAGER = """retention additionalPeers clusterAdvertiseAddress clusterGossipInterval clusterLabel
    clusterPeerTimeout clusterPushpullInterval forceEnableClusterMode limits web.getConcurrency web.timeout
    alertmanagerConfiguration.templates"""
_OF_POSTGRES = """env envFrom projectedVolumeTemplate ephemeralVolumeSource ephemeralVolumesSizeLimit logLevel
    securityContext podSecurityContext seccompProfile serviceAccountName startDelay stopDelay livenessProbeTimeout
    probes.startup probes.readiness postgresql.extensions postgresql.shared_preload_libraries imageCatalogRef
    monitoring.tls"""
_OF_PROBE = "initialDelaySeconds timeoutSeconds periodSeconds failureThreshold terminationGracePeriodSeconds"
_OF_ANY_COMPONENT = "image jvmOptions livenessProbe readinessProbe"
_OF_POD_SETS = f"{_OF_ANY_COMPONENT} config jmxOptions template rack metricsConfig"
_OF_BROKERS = "listeners authorization quotas tieredStorage brokerRackInitImage"
_OF_CONNECT = """bootstrapServers tls authentication build plugins tracing groupId configStorageTopic offsetStorageTopic
    statusStorageTopic clientRackInitImage"""
_OF_ENTITY_OPERATORS = f"{_OF_ANY_COMPONENT} watchedNamespace reconciliationIntervalMs startupProbe"
_OF_CRUISE_CONTROL = "config brokerCapacity metricsConfig template.pod template.cruiseControlContainer"
_OF_EXPORTER = """groupRegex topicRegex groupExcludeRegex topicExcludeRegex logging enableSaramaLogging showAllOffsets
    template.pod template.container"""
_OF_ELASTICSEARCH = """secureSettings monitoring remoteClusterServer http.tls.selfSignedCertificate.disabled
    http.tls.client transport.tls.selfSignedCertificates"""
_OF_KIBANA = "secureSettings monitoring http.tls config podTemplate elasticsearchRef packageRegistryRef"


def _paths(*texts: str, under: str = "") -> list[str]:
    return [f"{under}{name}" for text in texts for name in text.split()]


_ALL_WORKLOADS = ""
_PATHS: Mapping[tuple[str, str], Mapping[str, list[str]]] = {
    ("monitoring.coreos.com", "Prometheus"): {
        _ALL_WORKLOADS: _paths(_OF_MONITORING, _OF_PROMETHEUS) + _paths(_OF_THANOS, under="thanos.")
    },
    ("monitoring.coreos.com", "Alertmanager"): {_ALL_WORKLOADS: _paths(_OF_MONITORING, _OF_ALERTMANAGER)},
    ("postgresql.cnpg.io", "Cluster"): {
        _ALL_WORKLOADS: _paths(_OF_POSTGRES) + _paths(_OF_PROBE, under="probes.liveness.")
    },
    ("kafka.strimzi.io", "Kafka"): {
        "-kafka": _paths(_OF_POD_SETS, _OF_BROKERS, under="kafka."),
        "-zookeeper": _paths(_OF_POD_SETS, under="zookeeper."),
        "-entity-operator": [
            *_paths("pod topicOperatorContainer userOperatorContainer", under="entityOperator.template."),
            *_paths(_OF_ENTITY_OPERATORS, under="entityOperator.topicOperator."),
            *_paths(_OF_ENTITY_OPERATORS, under="entityOperator.userOperator."),
        ],
        "-cruise-control": _paths(_OF_ANY_COMPONENT, _OF_CRUISE_CONTROL, under="cruiseControl."),
        "-kafka-exporter": _paths(_OF_ANY_COMPONENT, _OF_EXPORTER, under="kafkaExporter."),
    },
    ("kafka.strimzi.io", "KafkaNodePool"): {_ALL_WORKLOADS: _paths("jvmOptions template roles")},
    ("kafka.strimzi.io", "KafkaConnect"): {_ALL_WORKLOADS: _paths(_OF_POD_SETS, _OF_CONNECT)},
    ("elasticsearch.k8s.elastic.co", "Elasticsearch"): {_ALL_WORKLOADS: _paths(_OF_ELASTICSEARCH)},
    ("kibana.k8s.elastic.co", "Kibana"): {_ALL_WORKLOADS: _paths(_OF_KIBANA)},
}
"""By kind, and by the end of the names of the workloads that restart: the fields under `spec`.

What an operator reloads, such as Prometheus' scrape settings, is not among them.
"""
RESTARTING_KINDS = frozenset(_PATHS)
_ENDS_OF_DEPLOYMENTS = ("-entity-operator", "-cruise-control", "-kafka-exporter")
_TRIGGERS = {"Cluster": RESTARTED_AT, "Elasticsearch": "eck.k8s.elastic.co/restart-trigger"}
"""By kind: the annotation that restarts the pods when it gets a new value. Taking it away restarts none."""
_TRIGGER = "trigger"
"""The key of that annotation's digest."""
_RETENTION = "retention"
"""The key of the digest of a Prometheus' retention, which is a flag before 3.11 and may be reloaded from then on."""
_UNKNOWN = "unknown"
"""The key of the digest of all settings that are known neither to restart pods nor to leave them running."""
_DEFAULTS: Mapping[str, Mapping[str, Any]] = {
    "Prometheus": {
        "portName": "web",
        "logLevel": "info",
        "logFormat": "logfmt",
        "routePrefix": "/",
        "thanos.blockSize": "2h",
    },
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
        "shared_memory_type": "mmap",
        "dynamic_shared_memory_type": "posix",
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
    track_activity_query_size io_method io_max_combine_limit io_max_concurrency autovacuum_worker_slots huge_page_size
    commit_timestamp_buffers multixact_member_buffers multixact_offset_buffers notify_buffers serializable_buffers
    subtransaction_buffers transaction_buffers max_active_replication_origins max_notify_queue_pages shared_memory_type
    dynamic_shared_memory_type min_dynamic_shared_memory wal_decode_buffer_size old_snapshot_threshold
    pg_stat_statements.max""".split()  # noqa: SIM905
)
"""The parameters that take a restart and that CloudNativePG lets a user set: those with the context `postmaster` in
PostgreSQL 18, and those that had it in earlier releases."""


def restart_digests(document: Document) -> dict[str, str]:
    """Digests of a resource's settings that restart pods; empty for a kind that has none.

    The key of each is the end of the names of the workloads that it is for, or else `_RETENTION`, `_TRIGGER` or
    `_UNKNOWN`.
    """
    kind = str(document.get("kind"))
    spec = document.get("spec")
    settings = {}
    restarting = _PATHS.get((str(document.get("apiVersion")).rpartition("/")[0], kind), {})
    for end, paths in restarting.items():
        given = {path: field_at(spec, *path.split(".")) for path in paths} | _derived_settings(kind, spec, end)
        settings[end] = {name: value for name, value in given.items() if _is_set(kind, name, value)}
    if not settings:
        return {}
    if kind == "Elasticsearch":
        settings = {
            f"-es-{field_at(each, 'name')}": settings[_ALL_WORKLOADS]
            | {key: field_at(each, key) for key in ("config", "podTemplate")}
            for each in items_at(spec, "nodeSets")
        }
    digests = {end: digest(canonical(each, "")) for end, each in settings.items()}
    known = {*QUIET_FIELDS[kind], *(path for paths in restarting.values() for path in paths)}
    digests[_UNKNOWN] = digest(canonical(_unknown_settings(kind, spec, known), ""))
    if kind == "Prometheus":
        size = field_at(spec, "retentionSize") or ""
        digests[_RETENTION] = digest(field_at(spec, "retention") or ("" if size else "24h"), size)
    if kind in _TRIGGERS and (trigger := field_at(document, "metadata", "annotations", _TRIGGERS[kind])):
        digests[_TRIGGER] = digest(trigger)
    return digests


def _unknown_settings(kind: str, spec: Any, known: Collection[str]) -> Document:
    """With those of node sets, and the parameters of PostgreSQL extensions that CloudNativePG does not manage."""
    found = dict(fields_beyond(known, spec))
    for node_set in items_at(spec, "nodeSets") if kind == "Elasticsearch" else ():
        name = field_at(node_set, "name")
        found |= {f"{name}.{path}": each for path, each in fields_beyond(FIELDS_OF_NODE_SET, node_set)}
    for name, value in fields_beyond((), field_at(spec, "postgresql", "parameters")):
        extension, is_of_extension, _ = name.partition(".")
        if is_of_extension and extension not in _MANAGED_LIBRARIES:
            found[name] = str(value)
    return found


def _derived_settings(kind: str, spec: Any, end: str) -> Document:
    """The settings of which only a part restarts pods, such as whether they are there at all."""
    if kind == "Prometheus":
        log_files = (field_at(spec, key) for key in ("queryLogFile", "scrapeFailureLogFile"))
        return {
            "has a volume for logs": any(each and "/" not in str(each) for each in log_files),
            "receives OTLP": field_at(spec, "otlp") is not None and field_at(spec, "enableOTLPReceiver") is None,
        }
    if kind == "Cluster":
        # A plugin may add a sidecar to each instance.
        plugins = (each for each in items_at(spec, "plugins") if field_at(each, "enabled") is not False)
        return {"plugins": sorted(str(field_at(each, "name")) for each in plugins)} | _postgres_parameters(spec)
    if end == "-kafka":
        return {"reports to Cruise Control": field_at(spec, "cruiseControl") is not None}
    return {}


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


def marked_to_restart(resource: Manifest) -> Manifest:
    """The resource with the annotation `MAY_RESTART`."""
    annotations = resource.metadata.annotations | {MAY_RESTART: "true"}
    return replace(resource, metadata=replace(resource.metadata, annotations=annotations))


def restart_marks(resource: Manifest) -> dict[str, str]:
    """A new mark for the template of each workload that restarts, by the ends of the workloads' names."""
    if MAY_RESTART in resource.metadata.annotations:
        return {_ALL_WORKLOADS: MAY_RESTART}
    changed = _changed_digests(resource)
    return {_ALL_WORKLOADS if key in (_RETENTION, _TRIGGER, _UNKNOWN) else key: each for key, each in changed.items()}


def restarts_named_pods(resource: Manifest) -> bool:
    """Whether it restarts pods that their operator replaces itself, as CloudNativePG and Strimzi do."""
    has_named_pods = resource.identity.group in ("postgresql.cnpg.io", "kafka.strimzi.io")
    return has_named_pods and any(end not in _ENDS_OF_DEPLOYMENTS for end in restart_marks(resource))


def may_only_reload(resource: Manifest) -> bool:
    """Whether its workloads are taken to restart only for settings that the operator may apply to running pods.

    Those are the unknown ones, and the retention of a Prometheus in a version for which a recent operator reloads it.
    """
    version = re.match(r"v?(\d+)\.(\d+)", str(field_at(resource.document(), "spec", "version")))
    is_old = version is not None and (int(version[1]), int(version[2])) < (3, 11)
    doubtful = {_UNKNOWN} if is_old else {_UNKNOWN, _RETENTION}
    of_all_workloads = _changed_digests(resource).keys() & {_ALL_WORKLOADS, _TRIGGER, _RETENTION, _UNKNOWN}
    return bool(of_all_workloads) and of_all_workloads <= doubtful


def _changed_digests(resource: Manifest) -> dict[str, str]:
    """Those of its `restart_digests` that differ from its live namesake's."""
    if resource.live or resource.replaced is None:
        return {}
    new = _digests_of(resource)
    old = _digests_of(resource.replaced)
    old.setdefault(_TRIGGER, "")
    return {key: each for key, each in new.items() if old.get(key, each) != each}


def _digests_of(resource: Manifest) -> dict[str, str]:
    if saved := resource.metadata.annotations.get(RESTART_DIGESTS):
        return {end: each for end, _, each in (pair.rpartition("=") for pair in saved.split(","))}
    return restart_digests(resource.document())
