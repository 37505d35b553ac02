"""An answer with a runbook that the test has written."""

import podfit
from podfit.claims import Findings, Scope
from podfit.runbooks.answers import RunbookAnswer
from podfit.runbooks.steps import Runbook


class GivenPlan(RunbookAnswer):
    question = "consolidate"

    def __init__(self, source, *waves, shown=True, caveats=(), **fields):
        super().__init__(Findings(shown=shown, scopes=[Scope(met=caveats)]), podfit.load(source))
        self._waves = waves
        self._fields = fields

    def runbook(self):
        return Runbook(self._waves, **self._fields)

    def _say_found(self):
        return "a given plan."

    def summary(self):
        return iter(())
