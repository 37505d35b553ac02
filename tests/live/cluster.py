"""A working cluster on loopback, which can be wiped and used again."""

import contextlib
import json
import os
import subprocess
import time
from datetime import datetime
from pathlib import Path

from tests.builders import as_list
from tests.kube.control_plane import ControlPlane, find_program
from tests.live.components import ControllerManager, Scheduler
from tests.live.stand_ins import Kubelets, provision_disks
from tests.live.view import View, controller_of, is_terminating, is_unscheduled

POLL_SECONDS = 0.1
SHORT_QUIET_SECONDS = 0.25
LONG_QUIET_SECONDS = 1.2
"""Longer than the second for which the Job controller gathers changes before it acts."""
MOST_RESTARTS = 20
PATIENCE_SECONDS = 120
"""A cluster that is still busy after this long is an error, and never a verdict."""


class LiveCluster(contextlib.ExitStack):
    """The API server, scheduler and controllers run by themselves. The stand-ins act only within `step`."""

    def __enter__(self):
        flags = ["--default-unreachable-toleration-seconds=0"]
        self.plane = self.enter_context(ControlPlane(priority_classes=True, server_flags=flags))
        self.api = self.plane.api
        self.scheduler = Scheduler(self.plane)
        self.controllers = ControllerManager(self.plane)
        self.kubelets = Kubelets(self.api)
        self.view = View(self.api)
        """As of the last step."""
        self._revision = None
        self.callback(self.scheduler.stop)
        self.callback(self.controllers.stop)
        return self

    @property
    def environment(self):
        """The variables that point kubectl at this cluster."""
        return {
            "KUBECONFIG": str(self.plane.kubeconfig),
            "GOGC": "off",  # It spares a program that lives for a moment some of its CPU time.
            "KUBECACHEDIR": str(self.plane.folder / "cache"),
            "PATH": f"{Path(find_program('kubectl')).parent}{os.pathsep}{os.environ['PATH']}",
        }

    def start(self, manifests):
        """Replace the cluster by one made of `manifests`, with a scheduler and controllers that remember nothing."""
        self.scheduler.stop()
        self.controllers.stop()
        self.plane.clear()
        self.api.hang_up()
        self.kubelets = Kubelets(self.api)
        self.apply(manifests)
        self.scheduler.start()
        self.controllers.start()

    def apply(self, manifests):
        command = [find_program("kubectl"), "apply", "--validate=false", "--filename=-"]
        text = json.dumps(as_list(manifests))
        done = subprocess.run(command, input=text, env=os.environ | self.environment, capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(f"kubectl apply failed: {done.stderr}")

    def step(self):
        """Look at the cluster, let the stand-ins act on what they see, and return that view."""
        revision = self.plane.revision()
        if revision != self._revision:
            self._revision = revision
            self.view = View(self.api)
            self.kubelets.act(self.view)
            provision_disks(self.api, self.view)
        return self.view

    def steps(self):
        """A view every little while, for as long as patience lasts."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        while time.monotonic() < deadline:
            yield self.step()
            time.sleep(POLL_SECONDS)
        raise TimeoutError(f"the cluster is still busy after {PATIENCE_SECONDS} s")

    def settle(self, is_done, act=None):
        """Run until the cluster is at rest and either `is_done(view)` or nothing more would ever happen.

        `act(view)` is called at every step. The scheduler and the controllers wait up to minutes before they try again
        what has failed. A restart has them try it all at once, so a cluster is stuck when a restart changes nothing.
        """
        at_restart = None
        for _ in range(MOST_RESTARTS):
            view = self._rest(SHORT_QUIET_SECONDS, act)
            if view.fingerprint == at_restart and not is_done(view):
                view = self._rest(LONG_QUIET_SECONDS, act)
            if is_done(view) or view.fingerprint == at_restart:
                return view
            at_restart = view.fingerprint
            if any(map(is_unscheduled, view["Pod"])):
                self.scheduler.restart()
            if view["Job"] or view["ResourceQuota"]:  # No other controller has a reason to back off.
                self.controllers.restart()
        raise TimeoutError(f"the cluster still changes after {MOST_RESTARTS} restarts")

    def _rest(self, seconds, act):
        """Run until the components are idle at both ends of a time in which nothing has changed."""
        idle_view = None
        idle_since = 0.0
        previous = None
        for view in self.steps():
            if act:
                act(view)
            is_unchanged = view is previous
            previous = view
            if not is_unchanged:
                continue
            if idle_view is None or view.fingerprint != idle_view.fingerprint:
                idle_view = view.freeze() if self._is_idle(view) else None
                idle_since = time.monotonic()
            elif time.monotonic() - idle_since >= seconds:
                if self._is_idle(view) and self.step().fingerprint == view.fingerprint:
                    break
                idle_view = None
        return view

    def _is_idle(self, view):
        if _quota_is_about_to_free(view) or _job_has_yet_to_count_a_pod(view):
            return False
        return self.scheduler.is_idle(view) and self.controllers.is_idle(view)


def _job_has_yet_to_count_a_pod(view):
    """Until it has, and lifts its finalizer, a Job backs off from the time of that pod's end, even after a restart."""
    policies = {job["metadata"]["uid"]: job["spec"]["podReplacementPolicy"] for job in view["Job"]}
    return any(
        pod["status"]["phase"] == "Failed" or policies.get(controller_of(pod).get("uid")) == "TerminatingOrFailed"
        for pod in view["Pod"]
        if is_terminating(pod) and pod["metadata"].get("finalizers")
    )


def _quota_is_about_to_free(view):
    """A pod that is stuck terminating counts against a quota until one more grace period has passed."""
    stuck = [pod["metadata"] for pod in view["Pod"] if is_terminating(pod)]
    return bool(view["ResourceQuota"]) and any(
        time.time() < datetime.fromisoformat(each["deletionTimestamp"]).timestamp() + each["deletionGracePeriodSeconds"]
        for each in stuck
    )
