"""The template that an existing pod was made from. What the pod has beyond it was added by admission."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from typing import Literal, NamedTuple

from msgspec import field

from podfit.scenarios.formats.decoding import Unchecked
from podfit.scenarios.inventory import Draft, Identity, Manifest
from podfit.scenarios.kinds import api
from podfit.scenarios.workloads.ownership import Ownership
from podfit.scenarios.workloads.revisions import is_settled, revision_of, stated_revision
from podfit.scenarios.workloads.updates import update_strategy

_OF_ONE_REVISION = ("ReplicaSet", "ReplicationController", "Job")
_OF_MANY_REVISIONS = ("Deployment", "StatefulSet", "DaemonSet", "CronJob")


class _TemplateHolder(Unchecked):
    template: api.PodTemplate | None = None


class _JobTemplateHolder(Unchecked):
    spec: _TemplateHolder = field(default_factory=_TemplateHolder)


class _OwnerSpec(_TemplateHolder):
    job_template: _JobTemplateHolder | None = None


class _OwnerObject(Unchecked):
    spec: _OwnerSpec = field(default_factory=_OwnerSpec)

    @property
    def template(self) -> api.PodTemplate | None:
        return (self.spec.job_template.spec if self.spec.job_template else self.spec).template


class Origin(NamedTuple):
    """The template of a pod's owner, and whether the pod was made from it."""

    template: api.PodTemplate
    relation: Literal["made from", "outdated", "mid-rollout", "unknown"]
    """`outdated`: it is of another revision. `mid-rollout`: it may be of any of the workload's revisions.
    `unknown`: the template is a manifest's, and the live object that the manifest replaces is not in the input."""
    owner: Manifest
    """The object that has the template."""


class Origins:
    """Finds the `Origin` of existing pods. `drafts` are those of all of them."""

    def __init__(self, ownership: Ownership, drafts: Iterable[Draft]) -> None:
        self._ownership = ownership
        self._of_revision: dict[tuple[Identity, str], Origin | None] = {}
        self._revisions: defaultdict[Identity, set[str]] = defaultdict(set)
        self._owner_of: dict[Draft, Manifest] = {}
        for draft in drafts:
            if owner := self._find_owner(draft):
                self._owner_of[draft] = owner
                if owner.kind in _OF_MANY_REVISIONS:
                    self._revisions[owner.identity].add(revision_of(draft))

    def direct_owner(self, draft: Draft) -> Manifest | None:
        """The object that a pod names as its controller, if it is in the input and of a built-in kind."""
        found = self._ownership.named_by(draft.namespace, draft.owner) if draft.owner else ()
        return next((each for each in found if each.identity.group in ("", "apps", "batch")), None)

    def of(self, draft: Draft) -> Origin | None:
        """None if no template of the pod's is in the input."""
        if (owner := self._owner_of.get(draft)) is None:
            return None
        key = (owner.identity, revision_of(draft))
        if key not in self._of_revision:
            self._of_revision[key] = self._origin(owner, revision_of(draft))
        return self._of_revision[key]

    def _origin(self, owner: Manifest, revision: str) -> Origin | None:
        stored = owner.replaced or owner
        if (template := stored.read(_OwnerObject).template) is None:
            return None
        if owner.kind in _OF_ONE_REVISION:
            return Origin(template, "made from", stored)
        if not stored.live:
            return Origin(template, "unknown", stored)
        if revision and (present := stated_revision(stored)):
            return Origin(template, "made from" if revision == present else "outdated", stored)
        if is_settled(update_strategy(stored), len(self._revisions[owner.identity])):
            return Origin(template, "made from", stored)
        return Origin(template, "mid-rollout", stored)

    def _find_owner(self, draft: Draft) -> Manifest | None:
        owner = self.direct_owner(draft) or self._ownership.of_pod(draft)
        return owner if owner and owner.kind in (*_OF_ONE_REVISION, *_OF_MANY_REVISIONS) else None
