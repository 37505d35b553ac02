"""The answers whose plans change a running cluster."""

from __future__ import annotations

from abc import abstractmethod
from os import PathLike

from podfit.answer import Answer
from podfit.claims import Findings
from podfit.encoding.errors import InputError
from podfit.output.checksums import write_own_file
from podfit.output.export import SCRIPT_SUFFIX, check_writable
from podfit.runbooks.script import render_script
from podfit.runbooks.steps import Runbook
from podfit.scenarios.cluster import Cluster
from podfit.scenarios.formats.documents import user_path


class RunbookAnswer(Answer):
    """An answer whose plan is carried out by cordons and evictions."""

    def __init__(self, findings: Findings, cluster: Cluster) -> None:
        super().__init__(findings)
        self._cluster = cluster

    @abstractmethod
    def runbook(self) -> Runbook:
        """The plan as steps. Raises InputError, with the reason, if cordons and evictions cannot carry it out."""

    def export(self, path: str | PathLike[str], table: str | None = None, *, overwrite: bool = False) -> None:
        """Write a script that carries the plan out with kubectl (.sh), Bindings (.yaml, .json) or a table.

        A table is .csv or .parquet. Even with `overwrite`, it replaces only a file that is as podfit wrote it.
        """
        target = user_path(path)
        check_writable(target, overwrite, scripts=True)
        if target.suffix.lower() != SCRIPT_SUFFIX:
            super().export(path, table, overwrite=overwrite)
            return
        if table:
            raise InputError(f"export: {target}: a script is of the whole plan; a table exports as .csv or .parquet")
        script = render_script(self.runbook(), self._cluster, self.verdict, self.caveat_sentences(), self.proved_yes)
        write_own_file(target, script.encode(), executable=True)
