"""What a Karpenter node class's `userData` sets of a kubelet. The text itself may hold secrets, and is never kept."""

from __future__ import annotations

import email
import re
import tomllib
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from podfit.encoding.errors import InputError
from podfit.scenarios.formats.decoding import Document, Unchecked, plain
from podfit.scenarios.formats.yaml_text import yaml_to_json

USER_DATA = "podfit/user-data"
"""The annotation in which a snapshot keeps `UserData`, in JSON."""
_KEYS_OF_TOML = {
    "maxPods": "max-pods",
    "kubeReserved": "kube-reserved",
    "systemReserved": "system-reserved",
    "evictionHard": "eviction-hard",
}
_KUBELET_KEYS = (*_KEYS_OF_TOML, "podsPerCore")
_DOCUMENT_END = re.compile(r"^---\s*$", re.MULTILINE)
_LITERAL_FLAG = re.compile(r"""--(node-labels|register-with-taints|max-pods)[= ]\\?["']?([\w./=:,-]+)(?=\\?["'\s]|$)""")
_SETTING = re.compile(
    r"(?<!use-)max[-_]?pods|pods[-_]?per[-_]?core|(?:kube|system)[-_]?reserved|eviction[-_]?hard"
    r"|reserved[-_]?(?:system)?cpus|node[-_]?(?:labels|taints)|register[-_]?with[-_]?taints|hugepages",
    re.IGNORECASE,
)
_COMMENT = re.compile(r"^\s*#.*", re.MULTILINE)
_REMOVED_BY_KARPENTER = "karpenter.sh/unregistered"


class UserData(Unchecked):
    kubelet: dict[str, Any] = {}
    """As in the node class's own `kubelet`."""
    labels: dict[str, str] = {}
    taints: tuple[str, ...] = ()
    """Each as `key=value:Effect`."""
    unread_settings: tuple[str, ...] = ()
    """The settings that it names in a script, or in another form that is not read."""


def read_user_data(text: str, *, is_custom: bool) -> UserData:
    """The kubelet's settings in Bottlerocket's TOML, in NodeConfigs and in literal flags.

    Karpenter overrides the limit of pods and the configured taints, unless the AMI family `is_custom`.
    """
    with suppress(tomllib.TOMLDecodeError):
        return _of_bottlerocket(tomllib.loads(text), is_custom)
    kubelet: Document = {}
    taints: list[str] = []
    rest = []
    for part in _parts(text):
        if (given := _kubelet_of_node_config(part)) is None:
            rest.append(part)
            continue
        config = dict(_mapping(given, "config"))
        kubelet |= {key: config.pop(key) for key in _KUBELET_KEYS if key in config}
        registered = config.pop("registerWithTaints", None)
        taints += _taint_texts(registered) if is_custom else ()
        flags = given.get("flags")
        rest += (*config, *map(str, flags if isinstance(flags, list) else [flags]))
    if not is_custom:
        kubelet.pop("maxPods", None)
    return _with_flags(kubelet, taints, "\n".join(rest))


def _parts(text: str) -> Iterator[str]:
    """The scripts and YAML documents of a MIME archive, or of a bare text, without their comments."""
    message = email.message_from_bytes(text.lstrip().encode())
    payloads = [each.get_payload(decode=True) for each in message.walk()] if message.is_multipart() else [text.encode()]
    for payload in payloads:
        if isinstance(payload, bytes):
            yield from _DOCUMENT_END.split(_COMMENT.sub("", payload.decode(errors="replace")))


def _with_flags(kubelet: Document, taints: list[str], text: str) -> UserData:
    labels: dict[str, str] = {}
    for flag, value in _LITERAL_FLAG.findall(text):
        if flag == "node-labels":
            labels |= {key: given for key, _, given in (each.partition("=") for each in value.split(",") if each)}
        elif flag == "max-pods":
            kubelet["maxPods"] = value
        else:
            taints += value.split(",")
    lasting = tuple(each for each in taints if each and not each.startswith(_REMOVED_BY_KARPENTER))
    unread = sorted({each.lower() for each in _SETTING.findall(_LITERAL_FLAG.sub("", text))})
    return UserData(kubelet, labels, lasting, tuple(unread))


def _of_bottlerocket(document: Document, is_custom: bool) -> UserData:
    given = dict(_mapping(_mapping(document, "settings"), "kubernetes"))
    kubelet = {key: given.pop(name) for key, name in _KEYS_OF_TOML.items() if name in given}
    labels = {key: str(value) for key, value in _mapping(given, "node-labels").items()}
    taints = [
        f"{key}={each}"
        for key, values in _mapping(given, "node-taints").items()
        for each in (values if isinstance(values, list) else [values])
    ]
    if not is_custom:
        kubelet.pop("maxPods", None)
        taints = []
    other_keys = " ".join(key for key in given if not key.startswith("node-"))
    return replace(_with_flags(kubelet, taints, other_keys), labels=labels)


def _kubelet_of_node_config(part: str) -> Document | None:
    """None for a part that is no NodeConfig."""
    if "NodeConfig" not in part:
        return None
    try:
        documents = [plain(each) for each in yaml_to_json(part.encode())]
    except InputError:
        return None  # A script writes it.
    if len(documents) != 1 or not isinstance(documents[0], dict) or documents[0].get("kind") != "NodeConfig":
        return None
    return _mapping(_mapping(documents[0], "spec"), "kubelet")


def _mapping(document: Document, key: str) -> Document:
    value = document.get(key)
    return value if isinstance(value, dict) else {}


def _taint_texts(taints: Any) -> Iterator[str]:
    for each in taints if isinstance(taints, list) else ():
        if isinstance(each, dict):
            yield f"{each.get('key')}={each.get('value', '')}:{each.get('effect')}"
