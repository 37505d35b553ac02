"""The answers whose plans change a running cluster."""

from __future__ import annotations

from abc import abstractmethod

from podfit.answer import Answer
from podfit.claims import Findings
from podfit.runbooks.steps import Runbook
from podfit.scenarios.cluster import Cluster


class RunbookAnswer(Answer):
    """An answer whose plan is carried out by cordons and evictions."""

    def __init__(self, findings: Findings, cluster: Cluster) -> None:
        super().__init__(findings)
        self._cluster = cluster

    @abstractmethod
    def runbook(self) -> Runbook:
        """The plan as steps. Raises InputError, with the reason, if cordons and evictions cannot carry it out."""
