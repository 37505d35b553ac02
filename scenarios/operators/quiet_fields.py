"""The fields of an operator's resource that call for no restart of their own.

The operator applies them to running pods, or podfit compares the pods that follow from them. The names are those of
each project's CustomResourceDefinition in August 2026.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from typing import Any

_OF_MONITORING = """replicas paused image version resources affinity nodeSelector tolerations topologySpreadConstraints
    priorityClassName persistentVolumeClaimRetentionPolicy updateStrategy minReadySeconds web.httpConfig"""
_OF_PROMETHEUS = """shards thanos.resources retention retentionSize otlp queryLogFile scrapeFailureLogFile
    additionalAlertManagerConfigs additionalAlertRelabelConfigs additionalScrapeConfigs alerting apiserverConfig
    arbitraryFSAccessThroughSMs bodySizeLimit convertClassicHistogramsToNHCB enforcedBodySizeLimit
    enforcedKeepDroppedTargets enforcedLabelLimit enforcedLabelNameLengthLimit enforcedLabelValueLengthLimit
    enforcedNamespaceLabel enforcedSampleLimit enforcedTargetLimit evaluationInterval excludedFromEnforcement exemplars
    externalLabels ignoreNamespaceSelectors keepDroppedTargets labelLimit labelNameLengthLimit labelValueLengthLimit
    nameEscapingScheme nameValidationScheme overrideHonorLabels overrideHonorTimestamps podMonitorNamespaceSelector
    podMonitorSelector podTargetLabels probeNamespaceSelector probeSelector prometheusExternalLabelName
    prometheusRulesExcludedFromEnforce remoteRead remoteWrite replicaExternalLabelName ruleNamespaceSelector
    ruleQueryOffset ruleSelector sampleLimit scrapeClasses scrapeClassicHistograms scrapeConfigNamespaceSelector
    scrapeConfigSelector scrapeInterval scrapeNativeHistograms scrapeProtocols scrapeTimeout serviceDiscoveryRole
    serviceMonitorNamespaceSelector serviceMonitorSelector shardRetentionPolicy targetLimit tracingConfig tsdb"""
_OF_ALERTMANAGER = """alertmanagerConfigMatcherStrategy alertmanagerConfigNamespaceSelector alertmanagerConfigSelector
    alertmanagerConfiguration.global alertmanagerConfiguration.name configSecret"""
_OF_POSTGRES = """instances imageName resources affinity topologySpreadConstraints priorityClassName schedulerName
    storage walStorage tablespaces plugins backup bootstrap certificates description enablePDB enableSuperuserAccess
    externalClusters failoverDelay imagePullSecrets inheritedMetadata managed maxSyncReplicas minSyncReplicas
    monitoring.customQueriesConfigMap monitoring.customQueriesSecret monitoring.disableDefaultQueries
    monitoring.enablePodMonitor monitoring.metricsQueriesTTL monitoring.podMonitorMetricRelabelings
    monitoring.podMonitorRelabelings nodeMaintenanceWindow podSelectorRefs postgresGID postgresUID
    postgresql.enableAlterSystem postgresql.ldap postgresql.parameters postgresql.pg_hba postgresql.pg_ident
    postgresql.promotionTimeout postgresql.syncReplicaElectionConstraint postgresql.synchronous primaryLease
    primaryUpdateMethod primaryUpdateStrategy probes.liveness.isolationCheck replicationSlots serviceAccountTemplate
    smartShutdownTimeout superuserSecret switchoverDelay"""
_OF_KAFKA = """kafka.version kafka.metadataVersion kafka.replicas kafka.resources zookeeper.replicas zookeeper.resources
    entityOperator.topicOperator.resources entityOperator.userOperator.resources cruiseControl.resources
    cruiseControl.autoRebalance kafkaExporter.resources maintenanceTimeWindows"""
_OF_ELASTIC = "image version http.service revisionHistoryLimit serviceAccountName"
_OF_ELASTICSEARCH = """nodeSets auth http.tls.certificate http.tls.selfSignedCertificate.subjectAltNames
    podDisruptionBudget transport.service transport.tls.certificate transport.tls.certificateAuthorities
    transport.tls.otherNameSuffix transport.tls.subjectAltNames updateStrategy volumeClaimDeletePolicy"""
QUIET_FIELDS: Mapping[str, list[str]] = {
    "Prometheus": f"{_OF_MONITORING} {_OF_PROMETHEUS}".split(),
    "Alertmanager": f"{_OF_MONITORING} {_OF_ALERTMANAGER}".split(),
    "Cluster": _OF_POSTGRES.split(),
    "Kafka": _OF_KAFKA.split(),
    "KafkaNodePool": ["replicas", "resources"],
    "KafkaConnect": ["replicas", "resources", "version"],
    "Elasticsearch": f"{_OF_ELASTIC} {_OF_ELASTICSEARCH}".split(),
    "Kibana": f"{_OF_ELASTIC} count resources".split(),
}
"""By kind: the fields under `spec`."""
FIELDS_OF_NODE_SET = ("name", "count", "resources", "volumeClaimTemplates", "config", "podTemplate")


def fields_beyond(known: Collection[str], value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """The dotted path and the value of each field that is set, and is neither `known` nor within a known one."""
    if path in known:
        return
    if isinstance(value, dict):
        for key, each in value.items():
            yield from fields_beyond(known, each, f"{path}.{key}" if path else key)
    elif value not in (None, "", []):
        yield path, value
