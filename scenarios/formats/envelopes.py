"""The top level of a document: whether it is a List, and how much of a cluster that holds."""

from __future__ import annotations

from typing import Any

import msgspec
from msgspec import Raw, field

from podfit.encoding.caveats import caveat
from podfit.encoding.errors import InputError
from podfit.scenarios.formats.decoding import Unchecked, decode, located, plain
from podfit.scenarios.formats.heads import ABSENT
from podfit.scenarios.inventory import Inventory
from podfit.scenarios.versions import stated_version

SERVER_VERSION = "podfit/server-version"
"""The key of a snapshot's List that has the version of the API server."""
UNREAD = "podfit/unread"
"""The key of a List under which a snapshot names the resources that it lacks, if any."""


class Envelope(msgspec.Struct, rename="camel"):
    api_version: Any = None
    kind: Any = None
    unread: tuple[str, ...] | None = field(default=None, name=UNREAD)
    server_version: Any = field(default=msgspec.UNSET, name=SERVER_VERSION)
    items: list[Raw] | msgspec.UnsetType | None = msgspec.UNSET
    metadata: Raw = ABSENT


class _ListMetadata(Unchecked):
    next_page: str = field(default="", name="continue")
    remaining_item_count: int = 0


def note_extent(inventory: Inventory, envelope: Envelope, source: str, kind: str) -> None:
    """Notes what a List says of how much of the cluster it holds."""
    # A snapshot of podfit 0.1 lacks many kinds. It has no version, and `unread` only where that is not empty.
    if envelope.unread == () or (envelope.unread and envelope.server_version is not msgspec.UNSET):
        inventory.is_whole = True
    if envelope.server_version:
        inventory.version = stated_version(str(envelope.server_version), f"{source}: {SERVER_VERSION}")
    if kind == "PodList" and not envelope.items:
        inventory.has_running_pods = True
    if envelope.unread:
        inventory.unlisted += envelope.unread
        inventory.warnings.append(f"{source} lacks what could not be listed: {', '.join(envelope.unread)}.")
    with located(source):
        page = decode(envelope.metadata, _ListMetadata, "metadata")
    if page.next_page or page.remaining_item_count:
        if kind == "NodeList":
            inventory.caveats.append(caveat("unread-node-capacity", f"the pages that follow {source}"))
        else:
            inventory.caveats.append(caveat("list-incomplete", source))


def refuse_other_document(document: bytes | Raw, source: str, version: str, kind: str) -> None:
    """For the documents that have a kind and yet describe nothing in a cluster."""
    if (version, kind) == ("v1", "Status"):
        message = str(plain(document).get("message"))[:200]
        raise InputError(f"{source}: this is an error of the API server, {message!r}; mend that, and dump again")
    if (version, kind) == ("v1", "Config") and "clusters" in plain(document):
        raise InputError(f"{source}: this is a kubeconfig; set KUBECONFIG to it, and run `podfit snapshot`")
