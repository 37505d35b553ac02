"""The hash by which a run is found again in a folder of results."""

from __future__ import annotations

from collections.abc import Mapping
from hashlib import sha256
from typing import Any

import msgspec

from podfit.encoding.errors import InputError
from podfit.scenarios.files.scenario import Inputs, QuestionKeys
from podfit.scenarios.formats.in_memory import InMemoryFile

_FIRST_KEYS = frozenset(
    """add by catalog context cpu_per_gpu cycle_limit deterministic each events example files fixes gpus hpa
    initial_backoff kube level max_backoff max_utilisation maximize members memory_per_gpu namespace node nodes out pod
    pods pop_from_backoff preemption prefer queue release_terminating rescoring scoring seed sizes surge survive
    time_limit training_gangs until zones""".split()  # noqa: SIM905
)
"""The keys that format 1 began with. A later key is hashed only when it is not at its default, so that adding one
leaves the hashes in stored results as they are. `policy` was a key of `place` and `simulate` only."""


def inputs_hash(inputs: Inputs, keys: QuestionKeys) -> str:
    """The hash of a run's inputs, whose files have been replaced by their digests."""

    def hashed(values: Mapping[str, Any]) -> dict[str, Any]:
        return {
            name: value
            for name, value in values.items()
            if name in _FIRST_KEYS or (value if value != [] else ()) != keys.fields[name].default
        }

    options = hashed(inputs.options)
    if inputs.question == "place":
        # Format 1 hashes a run that names no policy as "optimal". Naming it asks less of --check, so it must differ.
        policy = inputs.options["policy"]
        options["policy"] = {None: "optimal", "optimal": "named optimal"}.get(policy, policy)
    elif inputs.question == "consolidate":
        # Format 1 knows these keys only of `size`.
        for name, default in (("survive", None), ("max_utilisation", 1.0)):
            if options[name] == default:
                del options[name]
    elif inputs.question == "size" and "wait" not in options and options["queue"] == "backfill":
        # Format 1 knows `queue` only of `simulate`, and hashes the default time limit as a number.
        del options["queue"]
        if options["time_limit"] is None:
            options["time_limit"] = 10
    elif inputs.question == "simulate":
        options["policy"] = inputs.options["policy"]
    identity = Inputs(inputs.question, hashed(inputs.reading), inputs.what_ifs, options)
    return fingerprint(identity.replaced(InMemoryFile, _file_identity))


def _file_identity(file: InMemoryFile) -> dict[str, Any]:
    """What format 1 hashes of a file or a folder. The content counts by its digest, and `data` is always empty."""
    files = None if file.files is None else [_file_identity(each) for each in file.files]
    identity = {"name": file.name, "digest": file.digest, "identity": file.identity, "files": files, "data": ""}
    return identity | {"passed_over": file.passed_over} if file.passed_over else identity


def fingerprint(value: Any) -> str:
    """A SHA-256 that is the same for the same content, on any machine and in any order of keys."""
    try:
        return sha256(msgspec.json.encode(value, enc_hook=_plain, order="sorted")).hexdigest()
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(str(error)) from None


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return dict(value)
    if hasattr(value, "item"):
        return value.item()
    raise TypeError(f"a {type(value).__name__} cannot be part of a scenario")
