# An awk program that changes nothing. It reads the plan, the notes and the cluster, and answers ENVIRON["QUERY"].
# A workload is NAMESPACE/KIND/NAME. Lists are separated by commas, and "-" is an empty one.
# The parameters after a gap are a function's local variables.

BEGIN {
  words = split(ENVIRON["QUERY"], query, " ")
  unchecked = ENVIRON["IGNORED"]
  factor["n"] = 1e-9; factor["u"] = 1e-6; factor["m"] = 1e-3
  decimal = binary = 1
  for (i = 1; i <= 6; i++) {
    factor[substr("kMGTPE", i, 1)] = decimal *= 1000
    factor[substr("KMGTPE", i, 1) "i"] = binary *= 1024
  }
}

# ----- The plan.

# node NAME UID open|cordoned|changing ROOM TAINTS LABELS
$1 == "node" { planned_uid[$2] = $3; planned_state[$2] = $4; planned_shape[$2] = $5 " " $6 " " $7 }
# workload NAME PODS BOUND READY REQUESTS, the largest of any pod
$1 == "workload" { most[$2] = $3; planned_bound[$2] = $4; planned_ready[$2] = $5; planned_requests[$2] = $6 }
# on NODE WORKLOAD PODS
$1 == "on" { planned_on[$2, $3] = $4 }
$1 == "generation" { planned_generation[$2] = $3 }
$1 == "budgets-are-known" { knows_budgets = 1 }
$1 == "nodes-will-join" { expects_nodes = 1 }
$1 == "evicts-protected-pods" { evicts_protected = 1 }
$1 == "to-be-created" { to_be_created[$2] = 1 }
# held-back WORKLOAD PODS, those that it has until the user applies it
$1 == "held-back" { most_before[$2] = $3 }
$1 == "may-be-preempted" { may_shrink[$2] = 1 }
$1 == "unchecked" { unchecked = unchecked " " $2 }

# ----- The notes of progress.

$1 == "step" { last_done = $2 }
# wanted COUNT ROOM TAINTS LABELS
$1 == "wanted" { wanted_count[++shapes] = $2; wanted_shape[shapes] = $3 " " $4 " " $5 }
$1 == "joined" { joined_shapes = shapes }
$1 == "cordon" { for (i = 2; i <= NF; i++) stays_closed[$i] = 1 }
$1 == "drain" { for (i = 2; i <= NF; i++) drained[$i] = 1 }
$1 ~ /^steer-/ { steering = $1; steered = $0 " " }
$1 == "apply" { for (i = 2; i <= NF; i++) applied[$i] = 1 }
$1 == "movable" { movable[$2] = 1; if ($3 == "no-wait") may_shrink[$2] = 1 }
# evicting POD UID WORKLOAD no-wait|bound|ready UIDS NODE; the uids are those of the workload that had a node
$1 == "evicting" {
  moving_pod = $2; moving_uid = $3; moving = $4; awaited = $5; had_node = $6 ","
  movable[moving] = 1
  if (!is_noted[$3]++) evicted_from[$7, moving]++
  if (awaited == "no-wait") may_shrink[moving] = 1
}
$1 == "moved" { moving_pod = moving_uid = moving = steering = "" }

# ----- The cluster.

# live-node NAME UID open|cordoned CONDITIONS ROOM TAINTS LABELS
$1 == "live-node" {
  nodes[++node_count] = $2; node_uid[$2] = $3; cordoned[$2] = ($4 == "cordoned"); node_ready[$2] = is_ready($5)
  room[$2] = $6; taints[$2] = $7; labels[$2] = $8
  ours[$2] = has($8, "podfit/cordoned-by=" ENVIRON["PLAN"])
}
# live-pod NAMESPACE NAME UID NODE OWNER-KIND OWNER TEMPLATE-HASH PHASE terminating|- CONDITIONS REQUESTS protected|-
$1 == "live-pod" && $6 != "Node" {
  w = workload_of($2, $6, $7, $8)
  is_new = (w == moving && $5 != "-" && $10 == "-" && !has(had_node, $4))
  if (is_new && $9 == "Succeeded") is_replaced = 1
  if (w in applied && $9 == "Succeeded") succeeded[w]++
  if ($9 == "Succeeded" || $9 == "Failed") next
  pods[++pod_count] = $4; name[$4] = $2 "/" $3; node_of[$4] = $5; workload[$4] = w; requests[$4] = $12
  daemon[$4] = ($6 == "DaemonSet"); ending[$4] = ($10 != "-"); pod_ready[$4] = ($9 == "Running" && is_ready($11))
  is_protected[$4] = ($13 == "protected")
  if (ending[$4]) next
  total[w]++; bound[w] += ($5 != "-"); ready[w] += pod_ready[$4]; live_on[$5, w]++
  if (has($11, "PodScheduled=False")) unschedulable[w]++
  if (is_new) replacement = $4
  if (is_new && (pod_ready[$4] || awaited == "bound")) is_replaced = 1
}
# live-object NAMESPACE/KIND/NAME GENERATION
$1 == "live-object" { generation[$2] = $3 }

END {
  q = query[1]
  if (q == "surprises") list_surprises()
  else if (q == "last-done") print last_done + 0
  else if (q == "is-other-cluster") print (chosen_nodes("planned") == "" && !last_done ? "yes" : "")
  else if (q ~ /^(to-cordon|to-uncordon|taint-lags|own-cordons|drained-nodes)$/) print chosen_nodes(q)
  else if (q == "missing-nodes") print missing_nodes(shapes)
  else if (q == "remaining-nodes") print remaining_nodes()
  else if (q == "pod-to-evict") print pod_to_evict(query[2], query[3], query[4])
  else if (q == "describe-move") print describe_move(query[2], query[3], query[4])
  else if (q == "describe-move-again") print (is_unevicted() ? describe_move(moving_pod, moving_uid, awaited) : "")
  else if (q == "protected") print (must_stay(query[2]) ? workload[query[2]] : "")
  else if (q == "is-moving") print moving_pod
  else if (q == "unevicted") print (is_unevicted() ? moving_pod " " moving_uid : "")
  else if (q == "replacement") print awaited_replacement()
  else if (q == "stray") print (is_stray(replacement) ? name[replacement] " " replacement : "")
  else if (q == "leftovers") list_leftovers(query[2])
  else if (q == "occupied") print occupied()
  else if (q == "unready") print unready(words > 1 ? query[2] : moving)
  else if (q == "unplaced") print unplaced()
  else if (q == "unapplied") print unapplied()
  else if (q == "uncreated") print uncreated()
  else exit 1
}

# ----- Names, lists and quantities.

function has(list, item) { return index("," list ",", "," item ",") > 0 }
function is_ready(conditions) { return conditions !~ /,Ready=(False|Unknown)/ }

# The pods of a Job may end by themselves.
function is_job(w) { return w ~ /\/Job\// }

# A Deployment's ReplicaSet has its name and a hash. An operator names what it makes after its resource.
function workload_of(namespace, kind, owner, hash,    stem, w, part) {
  stem = substr(owner, 1, length(owner) - length(hash) - 1)
  if (kind == "ReplicaSet" && owner == stem "-" hash) { kind = "Deployment"; owner = stem }
  if ((namespace "/" kind "/" owner) in most) return namespace "/" kind "/" owner
  for (w in to_be_created) {
    split(w, part, "/")
    if (part[1] == namespace && index(owner "-", part[3] "-") == 1) return w
  }
  return namespace "/" kind "/" owner
}

function is_checked(object,    prefixes, i) {
  for (i = split(unchecked, prefixes, " "); i > 0; i--) if (index(object, prefixes[i]) == 1) return 0
  return 1
}

# The sum for one resource, in a list such as cpu=1,memory=2Gi,cpu=100m.
function amount(list, resource,    items, i, pair, unit, sum) {
  for (i = split(list, items, ","); i > 0; i--) {
    if (split(items[i], pair, "=") < 2 || pair[1] != resource) continue
    unit = match(pair[2], /[a-zA-Z]+$/) ? substr(pair[2], RSTART) : ""
    sum += substr(pair[2], 1, length(pair[2]) - length(unit)) * (unit == "" ? 1 : factor[unit])
  }
  return sum + 0
}

# ----- Nodes.

# A new node may have the name of one that it replaces.
function is_planned(node) {
  return node in planned_uid && node in node_uid && (planned_uid[node] == "-" || planned_uid[node] == node_uid[node])
}

function is_drained(node) { return node in drained && is_planned(node) }

function is_closed(node) {
  if (node in stays_closed && is_planned(node)) return 1
  return steering != "" && (index(steered, " " node " ") > 0) == (steering == "steer-from")
}

function chosen_nodes(which,    i, node, names) {
  for (i = 1; i <= node_count; i++) {
    node = nodes[i]
    if (which == "planned" && is_planned(node) || which == "drained-nodes" && is_drained(node) ||
        which == "to-cordon" && is_closed(node) && !cordoned[node] ||
        which == "to-uncordon" && ours[node] && !is_closed(node) || which == "own-cordons" && ours[node] ||
        which == "taint-lags" && cordoned[node] != (taints[node] ~ /\.io\/unschedulable=/)) names = names " " node
  }
  return substr(names, 2)
}

# How a node falls short of "ROOM TAINTS LABELS", with that share of the room; or nothing.
function shortfall(node, shape, share,    wanted, items, i, pair) {
  if (!node_ready[node]) return "is not ready"
  split(shape, wanted, " ")
  for (i = split(wanted[1], items, ","); i > 0; i--) {
    split(items[i], pair, "=")
    if (amount(room[node], pair[1]) * (1 + 1e-12) < share * amount(items[i], pair[1])) return "has too little " pair[1]
  }
  for (i = split(taints[node], items, ","); i > 0; i--) {
    if (items[i] !~ /:No(Schedule|Execute)$/ || items[i] ~ /^node\.kubernetes\.io\/unschedulable=/) continue
    if (!has(wanted[2], items[i])) return "has the taint " items[i]
  }
  for (i = split(wanted[2], items, ","); i > 0; i--) if (!has(taints[node], items[i])) return "lacks the taint " items[i]
  for (i = split(wanted[3], items, ","); i > 0; i--) if (!has(labels[node], items[i])) return "lacks the label " items[i]
  return ""
}

# Of the wanted shapes up to the last. Another machine image leaves a node a little more or less room.
function missing_nodes(last,    shape, count, i, fault, hint) {
  for (shape = 1; shape <= last; shape++) {
    count = wanted_count[shape]; hint = ""
    for (i = 1; i <= node_count; i++) {
      if (is_planned(nodes[i])) continue
      fault = cordoned[nodes[i]] && !ours[nodes[i]] ? "is cordoned" : shortfall(nodes[i], wanted_shape[shape], 0.98)
      if (fault == "") count--
      else hint = "; " nodes[i] " " fault
    }
    if (count > 0) return count " new node(s) are lacking (" wanted_shape[shape] ")" hint
  }
  return ""
}

function remaining_nodes(    i) {
  for (i = 2; i <= words; i++) if (is_planned(query[i])) return "the node " query[i] " is still there."
  return ""
}

# ----- Surprises.

function surprise(object, text) {
  if (text != "" && is_checked(object) && !reported[object]++ && ++surprises <= 20) print "  " object " " text "."
}

function list_surprises(    i, key, part) {
  for (key in planned_uid) surprise("Node/" key, node_change(key))
  for (key in node_uid) if (!(key in planned_uid) && !expects_nodes) surprise("Node/" key, "is new")
  if (missing_nodes(joined_shapes) != "") surprise("Node/*", "has changed: " missing_nodes(joined_shapes))
  for (i = 1; i <= pod_count; i++) if (!ending[pods[i]]) surprise(workload[pods[i]], pod_change(pods[i]))
  for (key in planned_on) {
    split(key, part, SUBSEP)
    surprise(part[2], lost_pods(part[1], part[2]))
  }
  for (key in generation) {
    if (!(key in planned_generation)) surprise(key, knows_budgets && key ~ /\/PodDisruptionBudget\// ? "is new" : "")
    else if (planned_generation[key] != "-" && planned_generation[key] != generation[key]) surprise(key, "was edited")
  }
  if (surprises > 20) print "  And " (surprises - 20) " more."
}

function node_change(node) {
  if (is_planned(node) && ours[node] && !cordoned[node]) return "was uncordoned"
  if (planned_state[node] == "changing" || node in drained) return ""
  if (!is_planned(node)) return node in node_uid ? "is another machine of that name" : "is gone"
  if (!ours[node] && cordoned[node] != (planned_state[node] == "cordoned")) {
    return cordoned[node] ? "was cordoned, and not by this script" : "was uncordoned"
  }
  return shortfall(node, planned_shape[node], 1)
}

function pod_change(pod,    w) {
  w = workload[pod]
  if (daemon[pod] && !is_planned(node_of[pod])) return ""
  if (!(w in most)) return "is new"
  if (w in most_before && !(w in applied) && total[w] > most_before[w]) return "was applied before its step"
  if (asks_more(pod, "cpu") || asks_more(pod, "memory")) return "asks for more than planned"
  return !daemon[pod] && total[w] > most[w] ? "has " total[w] " pod(s), and the plan has " most[w] : ""
}

function asks_more(pod, resource) {
  return amount(requests[pod], resource) > 1.000001 * amount(planned_requests[workload[pod]], resource)
}

function lost_pods(node, w) {
  if (is_job(w) || w in may_shrink) return ""
  if (!(w in movable)) return live_on[node, w] < planned_on[node, w] ? "has lost a pod on " node : ""
  return bound[w] + (w == moving) < planned_bound[w] ? "has lost a pod" : ""
}

# ----- Pods to evict, and what to wait for.

# Another pod stands in for one that is gone only if the node is drained, or has as many of them as it should by now.
# Otherwise the pod has ended or left by itself, and the others there are meant to stay.
function pod_to_evict(planned_name, node, w,    i, pod, found, takes_any) {
  takes_any = is_drained(node) || live_on[node, w] + evicted_from[node, w] >= planned_on[node, w] + 0
  for (i = 1; i <= pod_count; i++) {
    pod = pods[i]
    if (workload[pod] != w || node_of[pod] != node || ending[pod] || !is_planned(node)) continue
    if (takes_any && found == "" || name[pod] == planned_name) found = name[pod] " " pod
  }
  return found
}

function must_stay(pod) { return is_protected[pod] && !evicts_protected && is_checked(workload[pod]) }

function is_unevicted() { return moving_uid in name && !ending[moving_uid] }

# The replacement of a pod that was not ready need only get a node.
function describe_move(pod_name, pod, waits,    i, uids) {
  if (!(pod in name)) return pod_name " " pod " - no-wait -"
  for (i = 1; i <= pod_count; i++) if (workload[pods[i]] == workload[pod] && node_of[pods[i]] != "-") uids = uids "," pods[i]
  if (waits != "no-wait") waits = pod_ready[pod] || workload[pod] == moving && awaited == "ready" ? "ready" : "bound"
  return pod_name " " pod " " workload[pod] " " waits " " uids " " node_of[pod]
}

# No kubelet confirms the end of a pod on a dead node.
function holds_room(pod) { return pod in name && (!ending[pod] || node_ready[node_of[pod]]) }

function is_stray(pod) { return awaited != "no-wait" && pod in name && is_closed(node_of[pod]) }

function awaited_replacement() {
  if (holds_room(moving_uid)) return moving_pod " has not ended."
  if (awaited == "no-wait" || is_replaced || is_stray(replacement)) return ""
  if (replacement != "") return name[replacement] " is not ready."
  return unschedulable[moving] ? "the scheduler finds no node for a pod of " moving "." : moving " has no replacement."
}

function is_left_behind(pod) { return !daemon[pod] && is_drained(node_of[pod]) && holds_room(pod) }

function list_leftovers(only,    i, pod, w) {
  for (i = 1; i <= pod_count; i++) {
    pod = pods[i]; w = workload[pod]
    if (!is_left_behind(pod) || ending[pod] || !(w in movable) || only != "" && w != only) continue
    print name[pod], pod, w, (w in may_shrink ? "no-wait" : "wait")
  }
}

function occupied(    i) {
  for (i = 1; i <= pod_count; i++) if (is_left_behind(pods[i])) return name[pods[i]] " is still on " node_of[pods[i]] "."
  return ""
}

function unready(w) {
  if (is_job(w) || w in may_shrink || !is_checked(w) || ready[w] + 0 >= planned_ready[w] + 0) return ""
  return w " has " (ready[w] + 0) " pod(s) ready, and the plan has " planned_ready[w] "."
}

function unapplied(    i, pair, names) {
  for (i = 2; i <= words; i++) if (query[i] ~ /^[+]/ && split(substr(query[i], 2), pair, "=")) names = names " " pair[1]
  return substr(names, 2)
}

function uncreated(    i) {
  for (i = 2; i <= words; i++) if (total[query[i]] + 0 <= most_before[query[i]]) return query[i] " has no new pod."
  return ""
}

function unplaced(    i, pair, w) {
  for (i = 2; i <= words; i++) {
    split(query[i], pair, "=")
    w = pair[1]
    sub(/^[+]/, "", w)
    if (bound[w] + succeeded[w] >= pair[2] + 0) continue
    if (unschedulable[w]) return "the scheduler finds no node for a pod of " w "."
    return w " has " (bound[w] + 0) " of " pair[2] " pod(s) on nodes."
  }
  return ""
}
