"""The rules of Kyverno and Gatekeeper, and the age of a webhook."""

import json

import pytest

import podfit
from podfit import drain, load, place
from podfit.scenarios.admission.api_requests import ApiRequest, ShownObject
from podfit.scenarios.admission.engines.conditions import Conditions
from podfit.scenarios.admission.engines.patterns import outcome_of
from podfit.scenarios.formats.excerpts import RESOURCES
from podfit.scenarios.inventory import Identity
from podfit.scenarios.kinds.known import plural_of
from tests import builders as b
from tests.builders import live, with_metadata
from tests.releases.helpers import roll
from tests.scenarios import admission_builders as a
from tests.scenarios.helpers import dumped
from tests.scenarios.test_snapshot import KUBECTL, LEAK
from tests.scenarios.test_validation import NODES, OPEN, ids, web

EARLIER, RULE_TIME, LATER = (f"2026-0{month}-01T00:00:00Z" for month in (1, 2, 3))
EVERY_KIND = [a.rule("*", "*")]
KYVERNO = live(a.webhook("validate.kyverno.svc-fail", rules=EVERY_KIND, **OPEN))
GATEKEEPER = live(a.webhook("validation.gatekeeper.sh", rules=EVERY_KIND, **OPEN))
PROBED = {"readinessProbe": {"httpGet": {"port": 80}}}
NEEDS_TEAM = {"pattern": {"metadata": {"labels": {"team": "?*"}}}}
NEEDS_PROBE = {"pattern": {"spec": {"containers": [{"readinessProbe": {"periodSeconds": ">0"}}]}}}
NO_PROFILE = {"pattern": {"metadata": {"=(annotations)": {"X(profile)": "null"}}}}
NEEDS_LIMIT = {"pattern": {"spec": {"containers": [{"resources": {"limits": {"memory": "?*"}}}]}}}
ON_PULL_POLICY = {"deny": {"conditions": [{"key": "{{ request.object.spec.containers[].imagePullPolicy }}"}]}}
ON_PRIORITY = {"deny": {"conditions": [{"key": "{{ request.object.spec.priorityClassName }}"}]}}
REGO = """package repos
violation[{"msg": msg}] {
  image := input.review.object.spec.containers[_].image
  not strings.any_prefix_match(image, input.parameters.repos)
  msg := "its resources are of no concern"
}"""


def stored(given, created=RULE_TIME, **metadata):
    return with_metadata(live(given), **{"creationTimestamp": created, "generation": 1, **metadata})


def cluster_policy(validate, action="Enforce", kinds=("Pod",), **rule):
    rule = {"name": "r", "match": {"any": [{"resources": {"kinds": list(kinds)}}]}, "validate": validate, **rule}
    return b.resource("kyverno.io/v1", "ClusterPolicy", "p", spec={"validationFailureAction": action, "rules": [rule]})


def condition(expression, operator, value):
    return {"key": f"{{{{ {expression} }}}}", "operator": operator, "value": value}


def images_from(pattern):
    deny = {"conditions": {"all": [condition("element.image", "AnyNotIn", [pattern])]}}
    return {"foreach": [{"list": "request.object.spec.[initContainers, containers][]", "deny": deny}]}


def report(result):
    scope = {"kind": "Pod", "namespace": "default", "name": "web-abc-0"}
    results = [{"policy": "p", "rule": "r", "result": result, "message": LEAK}]
    return live(b.resource("wgpolicyk8s.io/v1alpha2", "PolicyReport", "x", "default", scope=scope, results=results))


def constraint(target=None, status=None, **spec):
    targets = {"targets": [target or {"rego": REGO}]}
    template = b.resource("templates.gatekeeper.sh/v1", "ConstraintTemplate", "repos", spec=targets)
    spec = {"match": {"kinds": [{"kinds": ["Pod"]}]}, "parameters": {"repos": ["registry.test/"]}, **spec}
    made = b.resource("constraints.gatekeeper.sh/v1beta1", "Repos", "own", spec=spec, status=status or {})
    return [stored(template), stored(made)]


def audit(*pods, total=None):
    listed = [{"kind": "Pod", "namespace": "default", "name": each} for each in pods]
    return {"auditTimestamp": LATER, "violations": listed, "totalViolations": total or len(listed)}


def running_since(time, workload=None, **added):
    return [stored(each, time) for each in dumped(workload or web(), **added)]


def other(**fields):
    made = web(**fields)
    made["metadata"]["name"] = "other"
    made["spec"]["selector"]["matchLabels"]["app"] = made["spec"]["template"]["metadata"]["labels"]["app"] = "other"
    return made


@pytest.fixture
def snapshot_of(tmp_path, monkeypatch):
    (tmp_path / "kubectl").write_text(KUBECTL)
    (tmp_path / "kubectl").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:/usr/bin:/bin")

    def take(*objects, denied=()):
        lists = {"pods": []}
        for each in (*NODES, *objects):
            group = each["apiVersion"].rpartition("/")[0]
            plural = each["kind"].lower() if group.startswith("constraints.") else plural_of(each["kind"])
            lists.setdefault(f"{plural}.{group}".rstrip("."), []).append(each)
        for name, items in lists.items():
            (tmp_path / f"{name}.json").write_text(json.dumps({"items": items}))
        for name in denied:
            assert name in {each.name for each in RESOURCES}
            (tmp_path / f"{name}.denied").touch()
        podfit.snapshot(tmp_path / "saved")
        assert LEAK not in (tmp_path / "saved").read_text()
        return load(json.loads((tmp_path / "saved").read_text()))

    return take


@pytest.fixture(params=["dump", "snapshot"])
def cluster_of(request, snapshot_of):
    return snapshot_of if request.param == "snapshot" else lambda *objects: load(NODES, list(objects))


@pytest.mark.parametrize(
    ("value", "pattern", "outcome"),
    [
        ({"a": "x"}, {"a": "?*"}, "pass"),
        ({}, {"a": "?*"}, "fail"),
        ({"a": "web:latest"}, {"a": "!*:latest"}, "fail"),
        ({"a": "b.test/x"}, {"a": "a.test/* | b.test/*"}, "pass"),
        ({"a": "1500Mi"}, {"a": ">1Gi & <=2Gi"}, "pass"),
        ({"a": 7}, {"a": "1-5"}, "fail"),
        ({"a": 7}, {"a": "1!-5"}, "pass"),
        ({"a": False}, {"a": "false"}, "pass"),
        ({}, {"=(a)": "false"}, "pass"),
        ({"a": True}, {"=(a)": False}, "fail"),
        ({"a": {}}, {"X(a)": "null"}, "fail"),
        ({"a": "x"}, {"(a)": "y", "b": "z"}, "skip"),
        ({"a": "y"}, {"(a)": "y", "b": "z"}, "fail"),
        ({"l": [{"a": 1}, {"a": 2}]}, {"l": [{"a": 1}]}, "fail"),
        ({"l": [{"a": 1}, {"a": 2}]}, {"^(l)": [{"a": 1}]}, "pass"),
        ({"l": [{"a": 1}], "b": 0}, {"l": [{"<(a)": 2}], "b": 1}, "skip"),
        ({"x.test/k": "v"}, {"x.test/*": "v"}, "pass"),
    ],
)
def test_a_pattern(value, pattern, outcome):
    assert outcome_of(value, pattern) == outcome


@pytest.mark.parametrize(
    ("expression", "operator", "value", "met"),
    [
        ("request.operation || 'BACKGROUND'", "NotEquals", "DELETE", True),
        ("request.object.spec.containers[].securityContext.capabilities.add[]", "AnyNotIn", ["CHOWN"], False),
        ("request.object.spec.containers[].name", "AnyNotIn", ["a"], True),
        ("request.object.spec.containers[].name", "AllNotIn", ["a"], False),
        ("request.object.spec.containers[].name", "AnyIn", "a", True),
        ("request.object.spec.containers[].name", "AllIn", ["a", "b*"], True),
        ("request.object.spec.containers[0].resources.limits.memory", "GreaterThan", "1000Mi", True),
        ("request.object.spec.containers[0].resources.limits.memory", "Equals", "1024Mi", True),
        ("length(request.object.spec.containers)", "LessThan", 2, False),
        ("request.object.spec.hostname", "Equals", "x", None),
        ("request.object.status.phase || ''", "Equals", "Running", None),
        ("request.userInfo.username || ''", "Equals", "x", None),
        ("allowed.data || ''", "Equals", "x", None),
        ("to_upper(request.namespace)", "Equals", "x", None),
        ("request.namespace", "AnyIn", "1-5", None),
    ],
)
def test_a_condition(expression, operator, value, met):
    containers = [{"name": "a", "resources": {"limits": {"memory": "1Gi"}}}, {"name": "bb"}]
    shown = ShownObject({"spec": {"containers": containers}}, lambda _: True)
    request = ApiRequest(Identity("", "Pod", "default", "x"), {}, {}, lambda: shown)
    given = [condition(expression, operator, value)]
    assert Conditions(json.dumps(given)).are_met(given, request) is met


OVERRIDE = {"failureActionOverrides": [{"action": "Audit", "namespaces": ["def*"]}]}
SIGNED = {"verifyImages": [{"imageReferences": ["other.test/*"], "attestors": [{"key": LEAK}]}]}


@pytest.mark.parametrize(
    ("policy", "doubt"),
    [
        (cluster_policy(NEEDS_TEAM), "it breaks p/r"),
        (cluster_policy(NEEDS_TEAM, "Audit"), ""),
        (cluster_policy(NEEDS_TEAM | {"failureAction": "Enforce"}, "Audit"), "it breaks"),
        (cluster_policy(NEEDS_TEAM | OVERRIDE), ""),
        (cluster_policy(NEEDS_TEAM, kinds=["Service", "Pod/exec"]), ""),
        (cluster_policy(NEEDS_TEAM, kinds=["apps/v1/Deployment"]), "it breaks"),
        (cluster_policy(NEEDS_TEAM, exclude={"any": [{"resources": {"namespaces": ["default"]}}]}), ""),
        (cluster_policy(NEEDS_TEAM, exclude={"any": [{"clusterRoles": ["cluster-admin"]}]}), "it breaks"),
        (cluster_policy(NEEDS_PROBE), ""),
        (cluster_policy({"podSecurity": {"level": "baseline"}}), ""),
        (cluster_policy({"podSecurity": {"level": "restricted"}}), "it breaks"),
        (cluster_policy({"cel": {"expressions": [{"expression": a.UNPRIVILEGED}]}}), ""),
        (cluster_policy({"cel": {"expressions": [{"expression": a.every("has(c.env)")}]}}), "it breaks"),
        (cluster_policy(ON_PRIORITY, context=[{"apiCall": {"service": {"headers": [LEAK]}}}]), "lacks a field"),
        (cluster_policy(ON_PRIORITY), ""),
        (cluster_policy(ON_PULL_POLICY), "not known to have"),
        (cluster_policy(NEEDS_TEAM, preconditions=[condition("request.namespace", "Equals", "def*")]), "it breaks"),
        (cluster_policy(NEEDS_TEAM, preconditions=[condition("request.namespace", "Equals", "shop")]), ""),
        (cluster_policy(images_from("other.test/*")), ""),
        (cluster_policy(images_from("registry.test/*")), "it breaks"),
        (cluster_policy(None, **SIGNED), "not known to have"),
        (cluster_policy(None, mutate={"patchStrategicMerge": {"token": LEAK}}), ""),
        (cluster_policy(None, generate={"kind": "Secret"}, context=[{"variable": {"value": LEAK}}]), ""),
    ],
)
def test_a_new_workload_unlike_its_neighbours_is_judged_by_the_rules(cluster_of, policy, doubt):
    cluster = cluster_of(KYVERNO, stored(policy), *running_since(LATER))
    answer = roll(cluster, [other(image="other.test/x", **PROBED)])
    assert (answer.finishes, ids(answer)) == ((None, ["policy-engine"]) if doubt else (True, []))
    assert doubt in answer.verdict if doubt else "finishes if its new pods become ready" in answer.verdict


@pytest.mark.parametrize(("actions", "expected"), [([], ["policy-engine"]), (["Audit"], [])])
def test_a_validating_policy(cluster_of, actions, expected):
    spec = a.policy("has(object.metadata.labels.team)")[0]["spec"] | {"validationActions": actions}
    policy = stored(b.resource("policies.kyverno.io/v1", "ValidatingPolicy", "p", spec=spec))
    cluster = cluster_of(live(a.webhook("vpol.validate.kyverno.svc-fail", **OPEN)), policy)
    assert ids(place(cluster.add(web()))) == expected
    assert place(cluster.add(web(labels={"team": "a"}))).conclusion


CHANGED_SINCE = {"generation": 2, "managedFields": [{"time": "2026-04-01T00:00:00Z"}]}
LABELLED_SINCE = {
    "generation": 2,
    "managedFields": [{"time": RULE_TIME}, {"time": "2026-04-01T00:00:00Z", "fieldsV1": {"f:metadata": {}}}],
}
STATUS_WRITTEN = {"generation": 2, "managedFields": [{"time": RULE_TIME}, {"time": "2027", "subresource": "status"}]}


@pytest.mark.parametrize(
    ("objects", "pods_since", "survives"),
    [
        ([stored(cluster_policy(NEEDS_TEAM))], EARLIER, None),
        ([stored(cluster_policy(NEEDS_TEAM))], LATER, True),
        ([stored(cluster_policy(NEEDS_PROBE))], EARLIER, True),
        ([stored(cluster_policy(NO_PROFILE))], EARLIER, True),
        ([stored(cluster_policy(ON_PULL_POLICY), **LABELLED_SINCE)], LATER, True),
        ([stored(cluster_policy(images_from("registry.test/*")))], EARLIER, True),
        ([stored(cluster_policy(ON_PULL_POLICY))], EARLIER, None),
        ([stored(cluster_policy(ON_PULL_POLICY))], LATER, True),
        ([stored(cluster_policy(ON_PULL_POLICY), **CHANGED_SINCE)], LATER, None),
        ([stored(cluster_policy(ON_PULL_POLICY), **STATUS_WRITTEN)], LATER, True),
        ([stored(cluster_policy(ON_PULL_POLICY), generation=2)], LATER, None),
        ([stored(cluster_policy(ON_PULL_POLICY)), report("pass")], EARLIER, True),
        ([stored(cluster_policy(ON_PULL_POLICY)), report("fail")], LATER, None),
        ([stored(cluster_policy(NEEDS_TEAM)), report("skip")], EARLIER, True),
        (constraint(), EARLIER, None),
        (constraint(), LATER, True),
        (constraint(status=audit("another")), EARLIER, True),
        (constraint(status=audit("another", total=30)), EARLIER, None),
        (constraint(status=audit("web-abc-0")), LATER, None),
        (constraint(status=audit("web-abc-0"), enforcementAction="dryrun"), EARLIER, True),
    ],
)
def test_a_replacement_needs_a_verdict_an_audit_or_a_newer_pod(cluster_of, objects, pods_since, survives):
    engine = KYVERNO if objects[0]["kind"] == "ClusterPolicy" else GATEKEEPER
    cluster = cluster_of(engine, *objects, *running_since(pods_since, web(readinessProbe={"periodSeconds": 5})))
    answer = drain(cluster, "n")
    assert (answer.survives, ids(answer)) == (survives, [] if survives else ["policy-engine"])
    assert place(cluster.scale("web", 2)).conclusion is survives


def scoped(point):
    action = {"action": "deny", "enforcementPoints": [{"name": point}]}
    return {"enforcementAction": "scoped", "scopedEnforcementActions": [action]}


IN_CEL = "variables.anyObject.spec.containers.all(c, variables.params.repos.exists(r, c.image.startsWith(r)))"
CEL_TARGET = {"code": [{"engine": "K8sNativeValidation", "source": {"validations": [{"expression": IN_CEL}]}}]}
EXEMPT = {"match": [{"excludedNamespaces": ["def*"], "processes": ["*"]}]}


@pytest.mark.parametrize(
    ("objects", "image", "finishes"),
    [
        (constraint(), "registry.test/web:2", True),
        (constraint(), "registry.test/new:1", True),
        (constraint(), "other.test/web:1", None),
        (constraint(CEL_TARGET), "registry.test/web", True),
        (constraint(CEL_TARGET), "other.test/web:1", None),
        (constraint(enforcementAction="warn"), "other.test/web:1", True),
        (constraint(**scoped("audit.gatekeeper.sh")), "other.test/web:1", True),
        (constraint(**scoped("*")), "other.test/web:1", None),
        (constraint(match={"excludedNamespaces": ["default"]}), "other.test/web:1", True),
        (
            [*constraint(), live(b.resource("config.gatekeeper.sh/v1alpha1", "Config", "config", "g", spec=EXEMPT))],
            "other.test/web:1",
            True,
        ),
    ],
)
def test_only_the_fields_that_a_constraint_reads_count(cluster_of, objects, image, finishes):
    cluster = cluster_of(GATEKEEPER, *objects, *running_since(LATER))
    assert roll(cluster, [other(image=image, resources={})]).finishes is finishes


def test_rego_that_calls_a_service_is_not_saved_and_may_read_anything(cluster_of):
    calling = {"rego": f'violation[{{}}] {{ http.send({{"headers": {{"Authorization": "{LEAK}"}}}}).body.denied }}'}
    cluster = cluster_of(GATEKEEPER, *constraint(calling), *running_since(LATER))
    assert drain(cluster, "n").survives
    assert roll(cluster, [other(image="other.test/x:1")]).finishes is None


@pytest.mark.parametrize(("replicas", "finishes"), [(1, True), (2, None)])
def test_a_constraint_on_workloads(cluster_of, replicas, finishes):
    rego = {"rego": "violation[{}] { input.review.object.spec.replicas > 1 }"}
    objects = constraint(rego, audit(), match={"kinds": [{"apiGroups": ["apps"], "kinds": ["Deployment"]}]})
    cluster = cluster_of(GATEKEEPER, *objects, *running_since(EARLIER))
    assert roll(cluster, [web(image="registry.test/web:2", replicas=replicas)]).finishes is finishes


def test_a_release_keeps_what_its_running_pods_have_in_a_field_that_a_snapshot_lacks(cluster_of):
    always = web(imagePullPolicy="Always")
    cluster = cluster_of(KYVERNO, stored(cluster_policy(ON_PULL_POLICY)), *running_since(LATER, always))
    assert roll(cluster, [web(image="registry.test/web:2", imagePullPolicy="Always")]).finishes
    assert roll(cluster, [web(image="registry.test/web:2", imagePullPolicy="Never")]).finishes is None


def test_a_release_that_adds_a_forbidden_annotation_is_not_like_its_running_pods(cluster_of):
    cluster = cluster_of(KYVERNO, stored(cluster_policy(NO_PROFILE)), *running_since(EARLIER))
    release = web()
    release["spec"]["template"]["metadata"]["annotations"] = {"profile": "none"}
    assert "it breaks p/r" in roll(cluster, [release]).verdict


def test_kyverno_judges_a_template_before_a_limit_range_has_mended_it():
    defaults = b.resource(
        "v1", "LimitRange", "r", spec={"limits": [{"type": "Container", "default": {"memory": "1Gi"}}]}
    )
    policy = cluster_policy(NEEDS_LIMIT)
    assert "the template of its Deployment breaks p/r" in place(load(NODES, policy, defaults, web())).verdict
    pods_alone = with_metadata(policy, annotations={"pod-policies.kyverno.io/autogen-controllers": "none"})
    assert place(load(NODES, pods_alone, defaults, web())).conclusion


def test_a_release_that_repeats_a_policy_does_not_make_it_new(cluster_of):
    policy = cluster_policy(ON_PRIORITY | {"message": "No."})
    cluster = cluster_of(KYVERNO, stored(policy), *running_since(LATER))
    assert roll(cluster, [policy, other()]).finishes
    assert roll(cluster, [cluster_policy(ON_PULL_POLICY), other()]).finishes is None


def test_the_other_objects_of_a_release(cluster_of):
    service = b.service("web")
    broken = cluster_of(KYVERNO, stored(cluster_policy(NEEDS_TEAM, kinds=["Service"])))
    assert ids(roll(broken, [web(), service])) == ["may-be-refused"]
    unevaluated = cluster_of(KYVERNO, stored(cluster_policy(ON_PRIORITY, kinds=["Service"])))
    assert "holds if what is new passes p/r." in roll(unevaluated, [web(), service]).verdict


def test_an_engine_whose_rules_are_not_in_the_input_is_judged_like_any_webhook(snapshot_of):
    objects = [GATEKEEPER, *running_since(LATER)]
    release = [other(image="other.test/x:1")]
    assert ids(roll(load(NODES, objects), release)) == ["validating-webhook"]
    assert "passes validation.gatekeeper.sh." in roll(load(NODES, objects), [other()]).verdict
    assert roll(snapshot_of(*objects), release).finishes
    denied = snapshot_of(*objects, denied=["constrainttemplates.templates.gatekeeper.sh"])
    assert ids(roll(denied, release)) == ["validating-webhook"]


@pytest.mark.parametrize(("pods_since", "survives"), [(EARLIER, None), (LATER, True)])
def test_pods_that_are_older_than_a_webhook_have_not_passed_it(cluster_of, pods_since, survives):
    cluster = cluster_of(stored(a.webhook(**OPEN)), *running_since(pods_since))
    assert drain(cluster, "n").survives is survives
    assert roll(cluster, [other()]).finishes is survives


def test_a_webhook_that_verifies_signatures_has_passed_only_the_images_that_run():
    cluster = load(NODES, live(a.webhook("policy.sigstore.dev", **OPEN)), running_since(LATER))
    assert roll(cluster, [other()]).finishes
    assert "the image registry.test/web:2" in roll(cluster, [web(image="registry.test/web:2")]).verdict


MUTATING_POLICY = b.resource(a.GROUP, "MutatingAdmissionPolicy", "m", spec=a.policy()[0]["spec"])


@pytest.mark.parametrize("mutator", [a.webhook(kind="Mutating", **OPEN), MUTATING_POLICY])
@pytest.mark.parametrize(("pods_since", "expected"), [(EARLIER, ["webhook-unseen"]), (LATER, [])])
def test_nor_do_they_show_what_a_mutating_one_does(cluster_of, mutator, pods_since, expected):
    assert ids(drain(cluster_of(stored(mutator), *running_since(pods_since)), "n")) == expected


@pytest.mark.parametrize(("added", "expected"), [({}, []), ({"nodeSelector": {"pool": "a"}}, ["webhook-unseen"])])
def test_newer_pods_of_the_namespace_show_whether_a_later_webhook_adds_anything(cluster_of, added, expected):
    newer = [with_metadata(each, creationTimestamp=LATER) for each in dumped(other(), node="m", **added)]
    cluster = cluster_of(stored(a.webhook(kind="Mutating", **OPEN)), *running_since(EARLIER), *newer)
    assert ids(drain(cluster, "n")) == expected


def in_rego(condition, **spec):
    container = "container := input.review.object.spec.containers[_]"
    return constraint({"rego": f"violation[{{}}] {{\n  {container}\n  {condition}\n}}"}, **{"parameters": {}, **spec})


def denying(key):
    return [stored(cluster_policy({"deny": {"conditions": [{"key": f"{{{{ {key} }}}}"}]}}))]


NEW_TAG = {"image": "registry.test/web:2-dev"}
NEW_FIELD = {"securityContext": {"runAsUser": 5}}


@pytest.mark.parametrize(
    ("objects", "change", "finishes"),
    [
        (in_rego('startswith(container.image, "docker.io/")'), NEW_TAG, True),
        (in_rego('endswith(container.image, "-dev")'), NEW_TAG, None),
        (in_rego('not regex.match(":[0-9]+$", container.image)'), NEW_TAG, None),
        (in_rego('not re_match(":[0-9]+$", container.image)'), NEW_TAG, None),
        (denying("pattern_match('*:?', request.object.spec.containers[0].image)"), NEW_TAG, None),
        (in_rego("container.tty"), NEW_FIELD, True),
        (in_rego("walk(container, [_, 5])"), NEW_FIELD, None),
        (in_rego("container[_][_] == 5"), NEW_FIELD, None),
        (in_rego("some key, value in container\n  value[_] == 5"), NEW_FIELD, None),
        (in_rego('contains(json.marshal(container), "5")'), NEW_FIELD, None),
        (in_rego('contains(sprintf("%v", [container]), "5")'), NEW_FIELD, None),
        (denying("request.object.spec.containers[].*.*"), NEW_FIELD, None),
        (denying("contains(to_string(request.object), '5')"), NEW_FIELD, None),
    ],
)
def test_a_rule_that_may_read_more_than_it_names_passes_only_what_runs(cluster_of, objects, change, finishes):
    engine = KYVERNO if objects[0]["kind"] == "ClusterPolicy" else GATEKEEPER
    cluster = cluster_of(engine, *objects, *running_since(LATER))
    assert roll(cluster, [web(**change)]).finishes is finishes
    assert drain(cluster, "n").survives


def test_a_rule_on_names_says_nothing_of_another_workload(cluster_of):
    cluster = cluster_of(KYVERNO, *denying("length(request.object.metadata.name)"), *running_since(LATER))
    assert roll(cluster, [other()]).finishes is None
    assert roll(cluster, [web(**NEW_TAG)]).finishes


def test_an_audit_says_nothing_of_a_rule_that_the_release_changes(cluster_of):
    cluster = cluster_of(KYVERNO, stored(cluster_policy(ON_PULL_POLICY)), report("pass"), *running_since(EARLIER))
    assert roll(cluster, [cluster_policy(ON_PRIORITY), other()]).finishes is None


def test_nor_of_a_constraint_whose_template_it_changes(cluster_of):
    objects = constraint(status=audit())
    cluster = cluster_of(GATEKEEPER, *objects, *running_since(EARLIER))
    stricter = {"targets": [{"rego": REGO.replace("not strings", "strings")}]}
    template = b.resource("templates.gatekeeper.sh/v1", "ConstraintTemplate", "repos", spec=stricter)
    assert roll(cluster, [other()]).finishes
    assert roll(cluster, [template, other()]).finishes is None


def with_variable(kind, group, *expressions):
    variables = [{"name": "token", "expression": f"'{LEAK}'"}]
    spec = a.policy(*expressions)[0]["spec"] | {"variables": variables}
    return [stored(b.resource(group, kind, "p", spec=spec))]


TOKEN_IN_CONTEXT = [{"name": "t", "variable": {"value": LEAK}}, {"apiCall": {"service": {"url": LEAK}}}]


@pytest.mark.parametrize(
    "objects",
    [
        in_rego(f'http.send({{"headers": {{"Authorization": "{LEAK}"}}}}).body.bad # {LEAK}'),
        in_rego("input.parameters.apiToken", parameters={"apiToken": LEAK}),
        in_rego("input.parameters.to", parameters={"to": [f"https://user:{LEAK}@scan.test"]}),
        constraint(CEL_TARGET, parameters={"repos": ["other.test/"], "password": LEAK}),
        [stored(cluster_policy(ON_PRIORITY, context=TOKEN_IN_CONTEXT))],
        with_variable("ValidatingPolicy", "policies.kyverno.io/v1", "http.Get('u', {'t': variables.token}).ok"),
        with_variable("MutatingAdmissionPolicy", a.GROUP),
    ],
)
def test_a_snapshot_keeps_no_credential_of_a_policy_and_claims_no_more_for_that(snapshot_of, objects):
    cluster = snapshot_of(*objects, *running_since(EARLIER))
    assert place(cluster.add(other(image="other.test/x:1"))).conclusion is None


@pytest.mark.parametrize(
    ("objects", "conclusion"),
    [
        ([], True),
        ([KYVERNO, stored(cluster_policy(NEEDS_TEAM))], None),
        (a.policy("has(object.metadata.labels.team)"), False),
        ([stored(a.webhook(kind="Mutating", **OPEN))], None),
        ([stored(a.webhook(**OPEN), "2025-01-01T00:00:00Z")], True),
    ],
)
def test_the_copies_of_headroom_are_admitted_like_any_new_pod(objects, conclusion):
    assert podfit.headroom(load(NODES, objects, running_since(EARLIER)), other()).conclusion is conclusion


@pytest.mark.parametrize(("result", "finishes"), [("pass", True), ("skip", None)])
def test_a_pod_that_an_exception_spares_speaks_only_for_its_own_workload(cluster_of, result, finishes):
    rule = denying("to_upper(request.object.spec.priorityClassName)")
    cluster = cluster_of(KYVERNO, *rule, report(result), *running_since(LATER))
    assert roll(cluster, [other()]).finishes is finishes
    assert roll(cluster, [web(**NEW_TAG)]).finishes


@pytest.mark.parametrize(
    ("test", "passed", "alike", "refused"),
    [
        ('not startswith(tag, "v")', "web:v1", "web:v2", "web:2"),
        ('endswith(tag, "-dev")', "web:1-dev-2", "web:3-dev-4", "web:1-dev"),
        ('contains(image, "debug")', "web:1", "shop:1", "web-debug:1"),
        ("count(tag) != 3", "web:abc", "web:abc", "web:abcd"),
    ],
)
def test_a_rule_s_test_of_a_part_of_the_image_tells_images_apart(test, passed, alike, refused):
    rego = REGO.replace("  msg :=", f'  tag := split(image, ":")[1]\n  {test}\n  msg :=')
    cluster = load(NODES, constraint({"rego": rego}), running_since(LATER, web(image=f"registry.test/{passed}")))
    assert ids(place(cluster.add(other(image=f"registry.test/{alike}")))) == []
    assert ids(place(cluster.add(other(image=f"registry.test/{refused}")))) == ["policy-engine"]
