"""Validating admission policies and webhooks."""

import msgspec
import pytest

from podfit import drain, load, place, size
from podfit.scenarios.admission.validating.expressions import fields_read
from podfit.scenarios.admission.validating.passed_validations import ValidationRecorder
from podfit.scenarios.formats.excerpts import RESOURCES, excerpt
from podfit.scenarios.kinds.known import plural_of
from tests import builders as b
from tests.builders import live
from tests.releases.helpers import roll
from tests.scenarios import admission_builders as a
from tests.scenarios.admission_builders import app, every, policy, webhook
from tests.scenarios.helpers import dumped, refusals, running

NODES = [b.node("n", cpu=8), b.node("m", cpu=8)]
OPEN = {"failurePolicy": "Ignore"}


def ids(answer):
    return answer.caveats["id"].to_list()


def installed(*objects):
    return [live(each) for each in objects]


def web(**fields):
    return app(spec={"securityContext": {}}, **fields)


def as_snapshot(objects):
    resources = {each.name.partition(".")[0]: each for each in reversed(RESOURCES)}
    items = [excerpt(msgspec.Raw(msgspec.json.encode(each)), resources[plural_of(each["kind"])]) for each in objects]
    recorder = ValidationRecorder(each for each in items if each["kind"] == "ValidatingAdmissionPolicy")
    for item, whole in zip(items, objects, strict=True):
        if item["kind"] == "Pod":
            recorder.annotate(item, msgspec.Raw(msgspec.json.encode(whole)))
    return {**b.as_list(items), "podfit/unread": []}


# Policies


@pytest.mark.parametrize("name", a.CASES)
def test_a_policy_is_evaluated_on_a_new_workload_and_its_pods(name):
    rules, workload, is_admitted = a.CASES[name]
    cluster = load(NODES, as_snapshot(installed(*rules)))
    answer = place(cluster.add(workload))
    assert (answer.conclusion, ids(answer)) == (is_admitted, [])
    assert roll(cluster, [workload]).finishes is is_admitted


def test_a_refusal_gives_the_policy_and_its_message():
    rules = policy("false")
    rules[0]["spec"]["validations"][0]["message"] = "No pods\n today."
    assert refusals(load(NODES, rules, app())) == ["ValidatingAdmissionPolicy rules denies it: No pods today"]


@pytest.mark.parametrize(("spec", "finishes"), [({}, False), ({"ttlSecondsAfterFinished": 60}, True)])
def test_a_policy_on_jobs_judges_those_of_a_cron_job(spec, finishes):
    rules = policy("has(object.spec.ttlSecondsAfterFinished)", rules=[a.rule("jobs", "batch")])
    template = {"spec": {"template": app(spec={"restartPolicy": "Never"})["spec"]["template"], **spec}}
    release = b.resource("batch/v1", "CronJob", "nightly", spec={"schedule": "0 0 * * *", "jobTemplate": template})
    assert roll(load(NODES, installed(*rules)), [release]).finishes is finishes


def test_the_webhook_of_eks_that_adds_tokens_mends_no_denial():
    tokens = webhook("iam-for-pods.amazonaws.com", "Mutating", **OPEN)
    assert place(load(NODES, installed(*policy("false"), tokens), app())).conclusion is False


def test_endpoints_are_their_own_plural():
    assert [plural_of(each) for each in ("Endpoints", "Ingress")] == ["endpoints", "ingresses"]


@pytest.mark.parametrize(
    "rules",
    [
        policy("object.spec.priority < params.data.most", paramKind={"kind": "ConfigMap"}, binding={"paramRef": {}}),
        policy("authorizer.group('').resource('pods').check('create').allowed()"),
        policy("object.spec.noSuchField == 1"),
        policy("not CEL ("),
        policy("'text'"),
        policy("has(object.status.phase)"),
        policy("has(namespaceObject.metadata.annotations)"),
        policy("false", matchConditions=a.named(c="authorizer.path('/').check('get').allowed()")),
        policy("has(object.spec.strategy)", rules=a.ON_DEPLOYMENTS),
        policy(a.BY_CONTROLLER, rules=a.ON_DEPLOYMENTS),
    ],
)
def test_a_policy_that_cannot_be_evaluated_is_a_caveat(rules):
    answer = place(load(NODES, rules, app()))
    assert (answer.conclusion, ids(answer)) == (None, ["admission-policy"])


def test_what_cannot_be_evaluated_does_not_matter_where_the_rest_decides():
    assert place(load(NODES, policy("params.lenient || " + a.UNPRIVILEGED, a.BY_CONTROLLER), app())).conclusion
    assert place(load(NODES, policy("params.lenient", "false"), app())).conclusion is False


def test_a_denial_is_not_certain_where_a_webhook_may_mend_the_pod():
    mutating = installed(webhook(kind="Mutating", **OPEN))
    cluster = load(NODES, dumped(b.deployment("old")), mutating, policy("has(object.metadata.labels.team)"), app())
    assert (place(cluster).conclusion, ids(place(cluster))) == (None, ["admission-policy"])


def test_a_row_of_a_table_is_not_judged():
    cluster = load(NODES, policy("false"), installed(webhook(**OPEN)), pods={"name": "job", "cpu": 1, "memory": "1Gi"})
    assert place(cluster).conclusion


@pytest.mark.parametrize(
    ("expression", "from_dump", "from_snapshot"),
    [
        (a.UNPRIVILEGED, True, True),
        (a.NO_HOST_PATH, True, True),
        (every("has(c.resources.limits)"), False, False),
        (every("c.?securityContext.?readOnlyRootFilesystem.orValue(false)"), False, False),
        (every("has(c.env)"), True, True),
        (every("has(c.env) && has(c.resources.requests)"), True, None),
        (every("!('env' in c)"), False, None),
    ],
)
def test_a_policy_that_came_after_a_pod_judges_its_replacement(expression, from_dump, from_snapshot):
    objects = [*NODES, *dumped(web(env=[{"name": "A"}])), *installed(*policy(expression))]
    assert drain(load(objects), "n").survives is from_dump
    assert drain(load(as_snapshot(objects)), "n").survives is from_snapshot
    assert drain(load(as_snapshot(objects)), "m").survives


def test_what_a_running_pod_has_passed_says_nothing_of_a_new_template():
    objects = [*NODES, *dumped(web(env=[{"name": "A"}])), *installed(*policy(every("has(c.env)")))]
    assert roll(load(as_snapshot(objects)), [web(image="registry.test/web:2")]).finishes is False


def test_a_release_is_judged_only_where_it_changes_something():
    rules = policy("object.spec.replicas <= 2", rules=a.ON_DEPLOYMENTS)
    cluster = load(NODES, dumped(web(replicas=3)), installed(*rules))
    assert roll(cluster, [web(replicas=3)]).finishes
    assert roll(cluster, [web(replicas=2)]).finishes
    assert "refuses Deployment default/web: ValidatingAdmissionPolicy" in roll(cluster, [web(replicas=4)]).verdict


def test_a_policy_may_deny_an_object_that_bears_on_no_pod():
    ingresses = [a.rule("ingresses", "networking.k8s.io")]
    cluster = load(NODES, installed(*policy("has(object.spec.tls)", rules=ingresses)))
    for spec, expected in (({"tls": [{}]}, []), ({"rules": [{}]}, ["may-be-refused"])):
        ingress = b.resource("networking.k8s.io/v1", "Ingress", "web", spec=spec)
        assert ids(roll(cluster, [app(), ingress])) == expected


def test_pods_may_come_before_the_policy_of_their_own_release():
    answer = roll(NODES, [app(), *policy("false")])
    assert (answer.finishes, ids(answer)) == (None, ["policy-in-release"])


@pytest.mark.parametrize(
    ("expression", "fields"),
    [
        ("object.metadata.?labels.?env.orValue('a.b') == \"c.d\"", {"metadata", "labels"}),
        ("'env' in object.metadata.labels && object.metadata.labels['args'] != ''", {"metadata", "labels"}),
        ("(object.spec).containers.all(c, 'env' in c || c[?'args'].hasValue())", {"spec", "containers", "env", "args"}),
        ("'ALL' in c.capabilities.drop", {"capabilities", "drop"}),
    ],
)
def test_the_fields_that_an_expression_reads(expression, fields):
    assert fields_read(expression) == fields


# Validating webhooks


@pytest.mark.parametrize(
    ("changed", "doubt"),
    [
        (web(image="registry.test/web:2", labels={"team": "a"}, replicas=3), ""),
        (web(image="other.test/web:2", labels={"team": "a"}), "an image from other.test"),
        (web(image="registry.test/web", labels={"team": "a"}), "the tag latest"),
        (web(securityContext={"privileged": True}, labels={"team": "a"}), "privileged"),
        (web(resources={}, labels={"team": "a"}), "no cpu request"),
        (web(), "no label team"),
    ],
)
def test_a_webhook_is_a_caveat_for_a_pod_unlike_those_that_it_has_passed(changed, doubt):
    labels = {"team": "a", "helm.sh/chart": "web-1.0"}
    cluster = load(as_snapshot([*NODES, *dumped(web(labels=labels)), live(webhook(**OPEN))]))
    answer = roll(cluster, [changed])
    assert (answer.finishes, ids(answer)) == ((None, ["validating-webhook"]) if doubt else (True, []))
    assert doubt in answer.verdict
    assert drain(cluster, "n").survives
    assert place(cluster.scale("web", 3)).conclusion


@pytest.mark.parametrize(
    ("hook", "is_called"),
    [
        (webhook(**OPEN), True),
        (webhook(rules=a.ON_DEPLOYMENTS), True),
        (webhook(rules=[a.rule("*", "cert-manager.io")]), False),
        (webhook(objectSelector=a.NOT_WEB, **OPEN), False),
        (webhook(matchConditions=a.named(c="request.namespace != 'default'"), **OPEN), False),
        (webhook("vpod.vpc.k8s.aws", **OPEN), False),
        (webhook("warden-validating.common-webhooks.networking.gke.io", **OPEN), False),
    ],
)
def test_only_a_webhook_that_is_called_counts(hook, is_called):
    assert ids(place(load(NODES, live(hook), app()))) == (["validating-webhook"] if is_called else [])
    assert ids(place(load(NODES, hook, app()))) == []


def test_other_namespaces_speak_for_a_new_one_but_not_of_privileges():
    privileged = {"securityContext": {"privileged": True}}
    cluster = load(NODES, dumped(web(**privileged)), live(webhook(**OPEN)))
    for fields, expected in (({}, []), (privileged, ["validating-webhook"])):
        new = web(**fields)
        new["metadata"]["namespace"] = "shop"
        assert ids(place(cluster.add(new))) == expected


# Webhooks that have to answer


def engine(*nodes, name="engine", **fields):
    pods = [pod for node in nodes for pod in running(name, 1, node=node, revision=node, cpu=1)]
    return [live(b.service(name)), live(webhook(f"{name}.test", service=name, **fields)), *pods]


def sparing(name):
    return {"objectSelector": {"matchExpressions": [b.requirement("app", "NotIn", name)]}}


@pytest.mark.parametrize(
    ("objects", "in_outage", "in_drain"),
    [
        (engine("n"), False, None),
        (engine("n", kind="Mutating"), False, None),
        (engine("n", "m"), True, True),
        (engine("m"), True, True),
        (engine("n", **OPEN), True, True),
        (engine("n", **sparing("engine")), True, True),
        (engine("n", matchConditions=a.named(c="object.metadata.labels.app != 'engine'")), True, True),
        (engine("n", matchConditions=a.named(c="!has(object.spec.hostNetwork)")), None, None),
        ([*engine("n", **sparing("engine")), *engine("n", name="mesh", **sparing("mesh"))], False, None),
    ],
)
def test_a_webhook_that_must_admit_its_own_pods_does_not_come_back(objects, in_outage, in_drain):
    cluster = load(NODES, dumped(web()), objects)
    assert drain(cluster, "n", as_="outage").survives is in_outage
    assert drain(cluster, "n").survives is in_drain


def test_a_budget_keeps_a_webhook_up_during_a_drain():
    objects = [*NODES, b.node("spare"), *engine("n", "m")]
    assert ids(drain(load(objects), ["n", "m"])) == ["webhook-evicted"]
    assert drain(load(objects, b.disruption_budget("engine", minAvailable=1)), ["n", "m"]).survives


def test_accepting_the_loss_of_a_webhook_does_not_save_the_others():
    cluster = load(NODES, dumped(web()), engine("n"))
    answer = drain(cluster, "n", as_="outage", accept="engine")
    assert answer.survives is False
    assert "the webhook engine.test must admit its replacement" in answer.verdict


def test_no_fleet_survives_the_loss_of_such_a_webhook():
    catalog = [{"name": "small", "cpu": 4, "memory": "8Gi", "price": 1}]
    answer = size(load(NODES, engine("n")), catalog=catalog, survive="node", time_limit=0.3, deterministic=True)
    assert not answer.proved_yes


def test_a_webhook_with_no_pod_may_refuse_every_new_one():
    cluster = load(NODES, dumped(web()), engine())
    assert ids(drain(cluster, "n")) == ids(roll(cluster, [web(replicas=2)])) == ["webhook-down"]
    assert drain(cluster, "m").survives


@pytest.mark.parametrize(
    ("hook", "survives"),
    [
        (webhook(rules=[a.rule("pods/eviction")]), None),
        (webhook(rules=[a.rule("pods/eviction"), a.rule("*")], **OPEN), True),
        (webhook("strimzi-drain-cleaner.strimzi.io", rules=[a.rule("pods/eviction")]), True),
    ],
)
def test_a_webhook_may_refuse_an_eviction(hook, survives):
    cluster = load(NODES, dumped(web()), live(hook))
    assert drain(cluster, "n").survives is survives
    assert drain(cluster, "n", as_="outage").survives
