# ===== How the steps are carried out. This part is the same in every script. ==========================================

set -u
set -f # No word is taken for a pattern of file names.
export LC_ALL=C

usage() {
  cat <<'END'
Options:
  --dry-run               Check the cluster, list the steps and ask whether the evictions are allowed. Change nothing.
  --yes                   Do not ask before starting. It asks only at a terminal.
  --context NAME          A context of the kubeconfig. By default, the one that is current at the start.
  --timeout SECONDS       How long a budget may refuse an eviction, or a pod may take. Default: 600.
  --user-timeout SECONDS  How long to wait for you to add or delete nodes, or to apply a workload. Default: 3600.
  --ignore PREFIX         Do not check what has a name that starts so, as in ci/ or shop/Deployment/web. Repeatable.
  --accept-risk           Run a plan that podfit has not proved.
END
}

dry_run='' confirmed='' context='' ignored='' accepts_risk=''
timeout=600
user_timeout=3600
unschedulable_timeout=30 # The scheduler tries a pod again within 10 s of a change that may help it.
step=0
refusals=0

say() { printf '%s\n' "$*"; }
stop() { say "Stopped: $*" >&2; exit 1; }
refuse_options() { say "$*" >&2; usage >&2; exit 2; }

kube() {
  # In a pod there is no context, and either option would hide the service account from kubectl.
  [ -z "$context" ] || set -- --context="$context" --request-timeout=120s "$@"
  kubectl "$@"
}

# For commands that do no harm when they are repeated.
retry() { "$@" || { sleep 2; "$@"; } || { sleep 5; "$@"; }; }

# ----- The steps. Those that an earlier run has finished are skipped.

# add_nodes COUNT TOTAL ROOM TAINTS LABELS: TOTAL counts all the new nodes so far that are at least such.
add_nodes() {
  begin "Add $1 node(s) now. Room: $3 Taints: $4 Labels: $5" || return 0
  note "wanted $2 $3 $4 $5" "step $step"
}

await_nodes() {
  begin "Wait until the new nodes are ready" || return 0
  await "$user_timeout" missing-nodes
  sleep 2 # Their DaemonSet pods come first.
  note joined "step $step"
  look
}

await_deletion() {
  begin "Make sure that the drained nodes are empty, for you to delete: $*" || return 0
  empty_drained_nodes
  say "  Delete these nodes now: $*"
  await "$user_timeout" remaining-nodes "$@"
  note "step $step"
}

cordon() {
  begin "Cordon $*" || return 0
  note "cordon $*" "step $step"
}

drain() {
  begin "Cordon, and begin to drain: $*" || return 0
  note "cordon $*" "drain $*" "step $step"
  set_cordons
}

steer_from() {
  begin "For the next step only, cordon $*" || return 0
  note "steer-from $*" "step $step"
}

steer_to() {
  begin "For the next step only, cordon every node but $*" || return 0
  note "steer-to $*" "step $step"
}

# evict POD NODE WORKLOAD [no-wait]: if the pod has been replaced on that node, its replacement goes.
evict() {
  if begin "Evict $1 from $2${4:+, and expect no node for a replacement}"; then
    await "$timeout" unready "$3"
    set_cordons
    ask pod-to-evict "$@"
    if [ -n "$answer" ]; then
      move "$answer" "${4:-wait}" "step $step" || stop "$answer"
    else
      say "  It has gone already."
      note moved "step $step"
    fi
  elif [ -n "$dry_run" ] && [ "$step" -gt "$last_done" ]; then
    ask pod-to-evict "$@"
    [ -z "$answer" ] || request_eviction "$answer" '"All"' || refusals=$((refusals + 1))
  fi
}

# evict_others WORKLOAD [no-wait]
evict_others() {
  begin "Evict any other pods of $1 from the drained nodes" || return 0
  note "movable $*"
  evict_leftovers "$1"
  note "step $step"
}

await_empty() {
  begin "Make sure that the drained nodes are empty" || return 0
  empty_drained_nodes
  note "step $step"
}

# admit WORKLOAD=COUNT...: the user first applies those that are marked with a +, as in +shop/Job/train=4.
admit() {
  begin "Wait until these workloads have so many pods on nodes: $*" || return 0
  set_cordons
  ask unapplied "$@"
  if [ -n "$answer" ]; then
    note "apply $answer"
    say "  Apply these workloads now: $answer"
    await "$user_timeout" uncreated "$answer"
  fi
  await "$timeout" unplaced "$@"
  note moved "step $step"
}

# Fails if the step is not to be carried out.
begin() {
  step=$((step + 1))
  [ "$step" -gt "$last_done" ] && say "[$step/$step_count] $*" && [ -z "$dry_run" ]
}

# ----- Changing the cluster. Only `patch_nodes` and `request_eviction` do.

# patch_nodes TYPE PATCH NAMES
patch_nodes() {
  # shellcheck disable=SC2086 # Each name is an argument.
  [ -z "$3" ] || kube patch nodes --type="$1" --patch="$2" -- $3 >/dev/null
}

# A cordon is set together with a label that says whose it is, and only on a node that has no cordon.
cordon_nodes() {
  patch_nodes json '[{"op": "test", "path": "/spec/unschedulable", "value": null},
    {"op": "add", "path": "/spec/unschedulable", "value": true},
    {"op": "add", "path": "/metadata/labels/podfit~1cordoned-by", "value": "'"$plan_id"'"}]' "$1"
}

uncordon_nodes() {
  patch_nodes merge '{"metadata": {"labels": {"podfit/cordoned-by": null}}, "spec": {"unschedulable": null}}' "$1"
}

# Sets the cordons that the steps so far ask for, and then lifts those of its own that they do not.
set_cordons() {
  ask to-cordon
  closing=$answer
  ask to-uncordon
  [ -n "$closing$answer" ] || return 0
  cordon_nodes "$closing" || stop "kubectl could not cordon: $closing"
  retry uncordon_nodes "$answer" || stop "kubectl could not uncordon: $answer"
  # Spread constraints know a cordon by its taint, which a controller sets a moment later.
  for pause in 0 1 2; do
    sleep "$pause"
    look
    ask taint-lags
    [ -n "$answer" ] || break
  done
}

# request_eviction 'POD UID' ['"All"' for a dry run]
request_eviction() {
  key=${1% *}
  ask protected "${1#* }"
  [ -z "$answer" ] || stop "$key is now annotated as not to be evicted. Plan again, or pass --ignore $answer."
  kube create --raw="/api/v1/namespaces/${key%/*}/pods/${key#*/}/eviction${2:+?dryRun=All}" --filename=- >/dev/null <<END
{"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"namespace": "${key%/*}", "name": "${key#*/}"},
 "deleteOptions": {"preconditions": {"uid": "${1#* }"}, "dryRun": [${2:-}]}}
END
}

# move 'POD UID' wait|no-wait [NOTE]
move() {
  ask describe-move "$1" "$2"
  note "evicting $answer" "${3:-}"
  finish_move
}

# Evicts the pod of the last note once its budget allows that, and waits for its replacement.
# Fails if that went to a node which the plan has closed to it.
finish_move() {
  give_up_at=$(($(date +%s) + timeout))
  while ask unevicted; [ -n "$answer" ]; do
    if ! request_eviction "$answer"; then
      [ "$(date +%s)" -lt "$give_up_at" ] || stop "the cluster still refuses to evict $key."
      sleep 5
    fi
    look
    renew_move
  done
  await "$timeout" replacement
  ask stray
  [ -z "$answer" ] || { answer="the replacement ${answer% *} is on a node that the plan has closed to it."; return 1; }
  note moved
}

# While an eviction is put off, other pods of the workload may fail, or be replaced and pass for its replacement.
renew_move() {
  ask unevicted
  [ -n "$answer" ] || return 0
  await "$timeout" unready
  ask describe-move-again
  [ -z "$answer" ] || note "evicting $answer"
}

# evict_leftovers [WORKLOAD]: those on the drained nodes, of that workload or of any that the plan has moved so far.
evict_leftovers() {
  set_cordons
  ask leftovers "$@"
  while read -r pod pod_uid workload waits <&3 && [ -n "$pod" ]; do
    say "  Evict $pod"
    await "$timeout" unready "$workload"
    move "$pod $pod_uid" "$waits" || stop "$answer"
  done 3<<END
$answer
END
}

empty_drained_nodes() {
  evict_leftovers ''
  await "$timeout" occupied
}

# ----- Looking at the cluster.

# Prints a line for each object. `queries` describes the columns.
# shellcheck disable=SC2016 # The variables are the template's.
list_objects() {
  kube get nodes,pods,deployments.apps,statefulsets.apps,poddisruptionbudgets.policy --all-namespaces --template='
{{- define "pairs"}}{{range $key, $value := .}},{{$key}}={{$value}}{{end}}{{end}}
{{- define "condition"}}{{range .status.conditions}},{{urlquery .type}}={{urlquery .status}}{{end}}{{end}}
{{- range .items}}
{{- if eq .kind "Node" -}}
  live-node {{.metadata.name}} {{.metadata.uid}} {{if .spec.unschedulable}}cordoned{{else}}open{{end}}
  {{- " -"}}{{template "condition" .}} -{{template "pairs" .status.allocatable}}
  {{- " -"}}{{range .spec.taints}},{{.key}}={{or .value ""}}:{{.effect}}{{end}} -{{template "pairs" .metadata.labels}}
{{- else if eq .kind "Pod"}}
  {{- $owner := print "Pod " .metadata.name}}{{$hash := "-"}}{{$protected := "-"}}
  {{- range .metadata.ownerReferences}}
    {{- if .controller}}{{$owner = print (urlquery .kind) " " (urlquery .name)}}{{end}}
  {{- end}}
  {{- with .metadata.annotations}}
    {{- if index . "kubernetes.io/config.mirror"}}{{$owner = "Node -"}}{{end}}
    {{- $disrupt := or (index . "karpenter.sh/do-not-disrupt") ""}}
    {{- $evict := or (index . "karpenter.sh/do-not-evict") ""}}
    {{- $safe := or (index . "cluster-autoscaler.kubernetes.io/safe-to-evict") ""}}
    {{- if or (eq "true" $disrupt $evict) (eq "false" $safe)}}{{$protected = "protected"}}{{end}}
  {{- end}}
  {{- with .metadata.labels}}{{$hash = or (index . "pod-template-hash") (index . "rollouts-pod-template-hash") "-"}}
  {{- end -}}
  live-pod {{.metadata.namespace}} {{.metadata.name}} {{.metadata.uid}} {{or .spec.nodeName "-"}} {{$owner}} {{$hash}}
  {{- " "}}{{or .status.phase "Pending"}} {{if .metadata.deletionTimestamp}}terminating{{else}}-{{end}}
  {{- " -"}}{{template "condition" .}} -{{range .spec.containers}}{{template "pairs" .resources.requests}}{{end}}
  {{- " "}}{{$protected}}
{{- else -}}
  live-object {{.metadata.namespace}}/{{.kind}}/{{urlquery .metadata.name}} {{.metadata.generation}}
{{- end}}
{{end}}'
}

read_cluster() { seen=$(list_objects); }

# ask QUERY [ARGUMENT...]: sets $answer, from the plan, the notes of progress and the last look.
ask() {
  answer=$({ planned; say "$notes"; say "$seen"; } | QUERY="$*" PLAN=$plan_id IGNORED=$ignored awk "$program") ||
    stop "awk failed on the query: $*"
}

# Reads the cluster, and stops unless it is as the plan expects by now.
look() {
  retry read_cluster || stop "kubectl could not read the cluster."
  ask surprises
  [ -z "$answer" ] || stop "the cluster is not as planned.
$answer
Take a new snapshot and plan again or, for what does not matter, pass --ignore NAME."
}

# await SECONDS QUERY [ARGUMENT...]: looks again and again, until the query names nothing to wait for.
await() {
  deadline=$(($(date +%s) + $1))
  shift
  delay=0
  reported=''
  while ask "$@"; [ -n "$answer" ]; do
    now=$(date +%s)
    if [ "$delay" -gt 0 ] && [ "$answer" != "$reported" ]; then
      say "  Waiting: $answer"
      reported=$answer
      unschedulable_deadline=$((now + unschedulable_timeout))
    fi
    case $reported in
      'the scheduler finds no node'*) [ "$now" -lt "$unschedulable_deadline" ] || stop "$answer" ;;
    esac
    [ "$now" -le "$deadline" ] || stop "the time is up, and $answer"
    sleep "$delay"
    [ "$delay" -ge 5 ] || delay=$((delay + 1))
    look
  done
}

# note LINE...: adds to the notes of progress, from which a later run goes on.
note() {
  printf '%s\n' "$@" >>"$progress" || stop "cannot write $progress."
  notes=$(cat -- "$progress") || stop "cannot read $progress."
}

# ----- Starting and ending.

read_options() {
  while [ $# -gt 0 ]; do
    case $1 in
      --dry-run) dry_run=yes ;;
      --yes) confirmed=yes ;;
      --accept-risk) accepts_risk=yes ;;
      --help | -h) usage; exit 0 ;;
      --context=* | --timeout=* | --user-timeout=* | --ignore=*) set_option "${1%%=*}" "${1#*=}" ;;
      --context | --timeout | --user-timeout | --ignore) set_option "$1" "${2:-}"; shift ;;
      *) refuse_options "There is no option $1." ;;
    esac
    shift
  done
}

# No value starts with a hyphen, or `--ignore $UNSET --dry-run` would be a real run.
set_option() {
  case $1=$2 in
    "$1=" | "$1=-"*) refuse_options "$1 needs a value." ;;
    --context=*) context=$2 ;;
    --ignore=*) ignored="$ignored $2" ;;
    "$1="*[!0-9]* | "$1="0?* | "$1="??????????*) refuse_options "$1 takes a whole number of seconds." ;;
    --timeout=*) timeout=$2 ;;
    --user-timeout=*) user_timeout=$2 ;;
  esac
}

# Before anything is changed, or undone.
check_identity() {
  if [ -n "$cluster_uid" ]; then
    uid=$(retry kube get namespace kube-system --template='{{.metadata.uid}}') || stop "kubectl could not read the cluster."
    [ "$uid" = "$cluster_uid" ] || stop "this is not the cluster of the snapshot: kube-system has another uid."
  else
    retry read_cluster || stop "kubectl could not read the cluster."
    ask is-other-cluster
    [ -z "$answer" ] || stop "this is not the cluster of the snapshot: it has none of its nodes."
  fi
}

# Runs at every exit but the last. It ignores signals, so that a second Ctrl-C leaves no node cordoned.
undo_cordons() {
  trap '' HUP INT PIPE QUIT TERM
  if own=$(retry kube get nodes --selector="podfit/cordoned-by=$plan_id" --output='jsonpath={.items[*].metadata.name}') &&
    retry uncordon_nodes "$own"; then
    [ -z "$own" ] || say "Uncordoned, so do not delete: $own" >&2
    say "No cordon of this script is left. Run it again to go on." >&2
  else
    say "The cordons could not be undone. They are on the nodes with the label podfit/cordoned-by=$plan_id." >&2
  fi
}

# The stop has lifted the cordons, so the replacement may be where it must not be. Then it moves once more.
resume_move() {
  ask is-moving
  [ -n "$answer" ] || return 0
  say "Finishing the eviction of $answer"
  renew_move
  finish_move && return
  ask stray
  move "$answer" wait || stop "$answer"
}

main() {
  read_options "$@"
  notice
  [ -n "$is_proved$accepts_risk$dry_run" ] || stop "the plan is not proved. To run it all the same, pass --accept-risk."
  command -v kubectl >/dev/null || stop "kubectl is not on the PATH."
  # Fixed now, so that a switch in another terminal cannot redirect the script.
  [ -n "$context" ] || context=$(kubectl config current-context 2>/dev/null) || context=''
  say "Context: ${context:-none}"

  program=$(queries)
  progress=$0.$plan_id.progress
  notes='' seen=''
  [ ! -e "$progress" ] || notes=$(cat -- "$progress") || stop "cannot read $progress."
  ask last-done
  last_done=$answer
  check_identity

  if [ -n "$dry_run" ]; then
    look
    steps
    [ "$refusals" -eq 0 ] || stop "the cluster would now refuse $refusals eviction(s). Nothing was changed."
    say "Dry run: the cluster is as planned. Nothing was changed."
    return
  fi
  if [ -z "$confirmed" ] && [ -t 0 ]; then
    printf 'Type yes to start: '
    read -r reply
    [ "$reply" = yes ] || stop "nothing was changed."
  fi

  trap undo_cordons EXIT
  trap 'exit 129' HUP
  trap 'exit 130' INT
  trap 'exit 131' QUIT
  trap 'exit 141' PIPE
  trap 'exit 143' TERM
  look
  [ "$last_done" -eq 0 ] || say "Going on after step $last_done, as noted in $progress"
  set_cordons
  resume_move
  steps
  empty_drained_nodes
  trap - EXIT

  # Without the label the cordons are yours, and no later run lifts them.
  ask own-cordons
  retry patch_nodes merge '{"metadata": {"labels": {"podfit/cordoned-by": null}}}' "$answer" ||
    stop "the plan is carried out, but kubectl could not remove the label podfit/cordoned-by."
  ask drained-nodes
  say "Done.${answer:+ These nodes are empty and cordoned, for you to delete: $answer}"
}
