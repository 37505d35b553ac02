"""An operator restarts pods when some settings change, although they stay as large as they were."""

import json

import pytest

from podfit import load, place
from tests import builders as b
from tests.builders import live, with_metadata
from tests.releases.helpers import roll
from tests.scenarios.test_operators import elasticsearch, kafka, postgres, prometheus, running_postgres, running_set
from tests.scenarios.test_validation import as_snapshot, ids

CLOSED = b.node("n", cpu=16, memory="64Gi") | {"spec": {"unschedulable": True}}
OPEN = b.node("n", cpu=16, memory="64Gi")


@pytest.fixture(params=[list, as_snapshot])
def saved(request):
    return lambda *objects: load(json.loads(json.dumps(request.param(objects))))


@pytest.mark.parametrize(
    ("settings", "restarts"),
    [
        ({"retention": "30d"}, True),
        ({"walCompression": False}, True),
        ({"imagePullSecrets": [{"name": "own"}]}, True),
        ({"web": {"pageTitle": "Ours"}}, True),
        ({"queryLogFile": "queries.log"}, True),
        ({"otlp": {}}, True),
        ({"maximumStartupDurationSeconds": 3600}, True),
        ({}, False),
        ({"queryLogFile": "/dev/stdout"}, False),
        ({"scrapeInterval": "1m"}, False),
        ({"logLevel": "info", "enableAdminAPI": False}, False),
    ],
)
def test_a_prometheus_that_restarts_needs_its_node_again(saved, settings, restarts):
    before = {"retention": "7d", "version": "v3.5.0"}
    stored = live(prometheus(**before, scrapeInterval="30s", portName="web"))
    objects = [stored, *running_set(stored, "prometheus-main", 1)]
    release = prometheus(**before | settings)
    assert roll(saved(CLOSED, *objects), [release]).finishes is not restarts
    answer = roll(saved(OPEN, *objects), [release])
    assert (answer.finishes, len(answer.workloads)) == (True, restarts)
    assert place(saved(CLOSED, *objects).add(release)).conclusion


def test_a_recent_prometheus_may_only_reload_its_retention(saved):
    stored = live(prometheus(retention="7d", version="v3.11.0"))
    objects = [stored, *running_set(stored, "prometheus-main", 1)]
    release = [prometheus(retention="30d", version="v3.11.0")]
    assert roll(saved(CLOSED, *objects), release).finishes is None
    assert roll(saved(OPEN, *objects), release).finishes


def test_a_setting_that_is_not_known_is_taken_to_restart_and_proves_no_failure(saved):
    stored = live(prometheus(version="v3.5.0"))
    objects = [stored, *running_set(stored, "prometheus-main", 1)]
    release = [prometheus(version="v3.5.0", futureSetting={"mode": "on"})]
    answer = roll(saved(CLOSED, *objects), release)
    assert (answer.finishes, ids(answer)) == (None, ["template-unknown"])
    answer = roll(saved(OPEN, *objects), release)
    assert (answer.finishes, len(answer.workloads)) == (True, 1)


@pytest.mark.parametrize(
    ("settings", "restarts"),
    [({"futureSetting": False}, True), ({"futureSetting": {}}, False), ({"description": "ours"}, False)],
)
def test_such_a_setting_of_postgres_is_a_caveat(saved, settings, restarts):
    stored = live(postgres(postgresUID=26, postgresql={"parameters": {"shared_memory_type": "mmap"}}))
    pods = [each for each in running_postgres(1, 2, 3) if each["kind"] == "Pod"]
    assert ("update-not-modelled" in ids(roll(saved(OPEN, stored, *pods), [postgres(**settings)]))) is restarts


def test_only_the_node_set_whose_settings_change_restarts(saved):
    def logs(size):
        return elasticsearch({"name": "a", "count": 1, "config": {"cache": size}}, {"name": "b", "count": 1})

    stored = live(logs("1%"))
    cluster = saved(OPEN, stored, *running_set(stored, "logs-es-a", 1), *running_set(stored, "logs-es-b", 1))
    assert roll(cluster, [logs("2%")]).workloads["workload"].to_list() == ["default/logs-es-a"]


@pytest.mark.parametrize(
    ("parameters", "restarts"),
    [
        ({"shared_buffers": "1GB"}, True),
        ({"pgaudit.log": "all"}, True),
        ({"work_mem": "8MB"}, False),
        ({"subtransaction_buffers": "1MB"}, True),
        ({"cron.database_name": "app"}, True),
    ],
)
def test_a_restart_of_postgres_is_a_caveat(saved, parameters, restarts):
    stored = live(postgres(postgresql={"parameters": {"wal_level": "logical"}}))
    pods = [each for each in running_postgres(1, 2, 3) if each["kind"] == "Pod"]
    answer = roll(saved(OPEN, stored, *pods), [postgres(postgresql={"parameters": parameters})])
    assert ("update-not-modelled" in ids(answer)) is restarts


def test_a_restart_of_kafka_is_a_caveat(saved):
    def bus(hours):
        return kafka(kafka={"replicas": 1, "config": {"log.retention.hours": hours}})

    cluster = saved(OPEN, live(bus(1)))
    assert [ids(roll(cluster, [bus(hours)])) for hours in (1, 2)] == [[], ["update-not-modelled"]]


def test_a_new_plugin_or_restart_annotation_restarts_postgres(saved):
    def restarted(time):
        return with_metadata(postgres(), annotations={"kubectl.kubernetes.io/restartedAt": time})

    pods = [each for each in running_postgres(1, 2, 3) if each["kind"] == "Pod"]
    cluster = saved(OPEN, live(restarted("monday")), *pods)
    releases = [postgres(), restarted("monday"), restarted("friday"), postgres(plugins=[{"name": "backups"}])]
    assert ["update-not-modelled" in ids(roll(cluster, [each])) for each in releases] == [False, False, True, True]


def test_elasticsearch_restarts_for_its_trigger_and_not_for_a_certificate(saved):
    logs = elasticsearch({"name": "a", "count": 1})
    cluster = saved(CLOSED, live(logs), *running_set(live(logs), "logs-es-a", 1))
    assert roll(cluster, [b.with_spec(logs, http={"tls": {"certificate": {"secretName": "own"}}})]).finishes
    triggered = with_metadata(logs, annotations={"eck.k8s.elastic.co/restart-trigger": "1"})
    assert roll(cluster, [triggered]).finishes is False


def test_each_part_of_a_kafka_restarts_for_its_own_settings(saved):
    def bus(hours=1, topics=".*"):
        brokers = {"replicas": 1, "config": {"log.retention.hours": hours}}
        return kafka(kafka=brokers, kafkaExporter={"topicRegex": topics})

    exporter = b.owned_by(live(bus()), [live(b.deployment("bus-kafka-exporter", 1))])
    cluster = saved(OPEN, live(bus()), *exporter)
    of_exporter = roll(cluster, [bus(topics="orders")])
    assert (of_exporter.workloads["workload"].to_list(), ids(of_exporter)) == (["default/bus-kafka-exporter"], [])
    assert roll(cluster, [bus(hours=2)]).workloads.is_empty()


def test_without_the_live_resource_a_yes_allows_for_a_restart_and_no_no_rests_on_one():
    running = running_set(live(prometheus()), "prometheus-main", 1)
    assert roll(load(OPEN, running), [prometheus()]).finishes
    answer = roll(load(CLOSED, running), [prometheus()])
    assert (answer.finishes, ids(answer)) == (None, ["template-unknown"])
