"""The table of defaults: for each id, what is taken for granted, and which answers it bears on."""

from podfit.encoding.caveat_kinds import CaveatKind

DEFAULT_KINDS: dict[str, CaveatKind] = {
    "scheduler-profile": CaveatKind(
        "rule",
        "The outcome depends on which nodes are picked, and kube-scheduler is taken to have its default profile. "
        "If it has another, add {}.",
        "scoring",
        gist="kube-scheduler has its default profile",
    ),
    "kubernetes-version": CaveatKind(
        "rule",
        "The outcome depends on which nodes are picked, and the control plane is taken to run {}, like the newest "
        "kubelet. Later releases score nodes differently; take a snapshot, or give --kubernetes-version.",
        "scoring",
        gist="the control plane is as old as its kubelets",
    ),
    "newer-release": CaveatKind(
        "rule",
        "The cluster is taken to schedule as Kubernetes {}, the newest release that this podfit knows.",
        "scheduling",
        gist="the release schedules as the newest known one",
    ),
    "volcano-configuration": CaveatKind(
        "rule",
        "Volcano is taken to have its default actions and plugins. If it has others, add its ConfigMap.",
        gist="Volcano has its default configuration",
    ),
    "volcano-flags": CaveatKind(
        "rule",
        "Volcano is taken to use all nodes. If its --node-selector or a node shard keeps it to some, "
        "give its pods a nodeSelector for those.",
        gist="Volcano uses all nodes",
    ),
    "kai-configuration": CaveatKind(
        "rule",
        "KAI is taken to have its default actions, plugins and flags. If it has others, add its Config and its "
        "SchedulingShards.",
        gist="KAI has its default configuration",
    ),
    "topology-manager": CaveatKind(
        "rule",
        "The kubelets are taken not to insist that a pod's cores and devices are on one NUMA node. "
        "If they do, add their NodeResourceTopologies.",
        "aligning",
        gist="no kubelet insists on NUMA alignment",
    ),
    "pod-security-level": CaveatKind(
        "rule",
        "The API server is taken to have no default Pod Security level. If it has one, add its "
        "AdmissionConfiguration, as that may refuse {}.",
        gist="Pod Security has no default level",
    ),
    "added-fields": CaveatKind(
        "rule",
        "The dump does not record who wrote which field, so what only the live workload has is taken to be removed. "
        "Take a snapshot, or dump with --show-managed-fields, for {}.",
        gist="no one else has added fields to the workloads",
    ),
    "dropped-fields": CaveatKind(
        "demand",
        "What only the live resource has is taken for the server's default. If the release removes a field, "
        "state it at its default value, in {}.",
        gist="the release removes no field",
    ),
    "operator-flags": CaveatKind(
        "demand",
        "The operator is taken to give `config-reloader` its default size. If its flags set another, "
        "state that container in {}.",
        gist="Prometheus' reloader has its default size",
    ),
    "raw-sizes": CaveatKind(
        "capacity",
        "The room for pods is worked out by a cloud's formula. For the real figures, give the allocatable of {}.",
        "adding nodes",
        gist="new nodes reserve what their cloud's formula says",
    ),
    "zone-ids": CaveatKind(
        "capacity",
        "No node's label topology.k8s.aws/zone-id tells a zone's id, so it is taken to sell what every well-stocked "
        "id sells, at the highest price. Put the zone's name in the catalog in place of its id, for {}.",
        "adding nodes",
        gist="each zone sells the usual types",
    ),
    "pod-slots": CaveatKind(
        "capacity",
        "A Node with no limit on pods is taken to have the kubelet's 110. State `allocatable.pods` for {}.",
        "scheduling",
        gist="a node takes 110 pods",
    ),
    "node-reservations": CaveatKind(
        "demand",
        "A Node with no allocatable is taken to give pods its whole capacity. State `allocatable` for {}.",
        "scheduling",
        gist="a node reserves nothing",
    ),
    "joining-nodes": CaveatKind(
        "demand",
        "A joining node counts as it will be once it is ready. If one may fail, take a later snapshot of {}.",
        "scheduling",
        gist="joining nodes become ready",
    ),
    "inferred-daemon-sets": CaveatKind(
        "demand",
        "A DaemonSet that is known only by its pods is taken to want every node that they tolerate. Add {}.",
        "scheduling",
        gist="DaemonSets are as their pods suggest",
    ),
    "training-gangs": CaveatKind(
        "rule",
        "A job's pods are taken to start as a gang, as under a gang scheduler or Kueue. "
        "If they start one by one, give --no-training-gangs, for {}.",
        gist="a job's pods start as a gang",
    ),
    "missing-priority": CaveatKind(
        "rule",
        "A PriorityClass that is not in the input is taken to exist, and to have the value 0. Add {}.",
        gist="a missing PriorityClass has the value 0",
    ),
    "shared-gpus": CaveatKind(
        "demand",
        "Running pods that share GPUs and do not say which are taken to be packed tightly. State their devices on {}.",
        "using GPUs",
        gist="running shares of GPUs are packed tightly",
    ),
    "uncounted-accelerators": CaveatKind(
        "capacity",
        "Accelerators of an unknown make, and parts of a GPU, are taken to serve no pod. If they do, add a column "
        "titled with the resource's name, for {}.",
        "scheduling",
        gist="unknown accelerators serve no pod",
    ),
    "time-limits": CaveatKind(
        "rule",
        "True durations stand in for time limits. A real scheduler knows only what was requested, so its waits may "
        "be longer; give a `time_limit` column.",
        "replaying",
        gist="the scheduler knows how long jobs run",
    ),
    "start-arrivals": CaveatKind(
        "demand",
        "Each job is taken to arrive when it started, which hides the waits that it had. "
        "Add the times of submission to {}.",
        "replaying",
        gist="jobs arrive when they started",
    ),
    "cron-runs": CaveatKind(
        "demand",
        "One run of a CronJob is counted. If runs overlap, add a Job for each further one of {}.",
        gist="a CronJob's runs do not overlap",
    ),
    "spark-executors": CaveatKind(
        "demand",
        "Dynamic allocation is taken to add no executors. To count its most, give --hpa max, for {}.",
        gist="Spark adds no executors",
    ),
    "guessed-volumes": CaveatKind(
        "rule",
        "A volume's topology is guessed, as the warnings say. Add the StorageClass and CSINodes of {}.",
        gist="volumes have the usual topology",
    ),
}
"""The settings that no input may show, and that are taken at their defaults. docs/answers.md lists them for users.

They are made and scoped as caveats are. But nearly every cluster has some, so they are kept apart and forbid nothing.
The subjects of one for "adding nodes" are node types or zones.
"""
