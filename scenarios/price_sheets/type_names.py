"""The names of machine types, and of their architectures, as price sheets write them."""

from __future__ import annotations

import re

from podfit.encoding.errors import InputError

_AZURE_DISPLAY_NAME = re.compile(r"(?:Standard )?([A-Z]{1,4}[0-9][0-9a-z-]*?(?: [A-Z]+[0-9]+\w*)?)(?: ?(v[0-9]))?")
_UNFIT_FOR_NODES = re.compile(r"mac[0-9-].*\.metal|basic_a|standard_(a0|a1|a1_v2|b1l?m?s|f1s?)$", re.IGNORECASE)


def api_name(name: str) -> str:
    """Price lists write Azure's `Standard_D4s_v5` as `D4s v5`. Any other name stays as it is."""
    found = _AZURE_DISPLAY_NAME.fullmatch(name)
    return "_".join(["Standard", *found[1].split(), *filter(None, [found[2]])]) if found else name


def is_plainly_azure(name: str) -> bool:
    """Whether a name such as `D4s v5` is Azure's in any table. One such as `B2s` or `A100` may be anybody's."""
    return re.fullmatch(r"[ABDEFHLMN][A-Z]?[0-9][0-9a-z-]*( [A-Z]+[0-9]+)? v[0-9]", name) is not None


def can_be_node(name: str) -> bool:
    """False for Macs, and for the sizes that AKS refuses."""
    return not _UNFIT_FOR_NODES.match(api_name(name))


def architecture(text: str) -> str | None:
    """A cell such as `x86_64` or `i386, x86_64` as `kubernetes.io/arch` has it; None for one such as `64-bit`.

    A list that gives only `i386` has cut the cell short: every such type also runs 64-bit images.
    """
    if re.search(r"arm|aarch64|graviton", text, re.IGNORECASE):
        return "arm64"
    if re.search(r"x86|x64|amd|i386|intel", text, re.IGNORECASE):
        return "amd64"
    if text.lower() in ("ppc64le", "s390x", "riscv64"):
        return text.lower()
    if re.search(r"(32|64).bit", text):
        return None
    raise InputError(f"{text[:60]!r} is not an architecture such as amd64 or arm64")
