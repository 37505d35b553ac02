"""Files that users mistake for input, each with the command that gives a readable one."""

from __future__ import annotations

import re

from podfit.encoding.errors import InputError

DUMP_COMMAND = "`podfit snapshot --out cluster.json`, or `kubectl get nodes,pods -A -o json`"
CUT_SHORT = "the file is cut short; dump it again, or use `podfit snapshot`"
_SEARCHED_BYTES = 8192

_BINARY_FORMATS = {
    rb"(?s:.{257})ustar(\x00|  \x00)": "a tar archive; unpack it with `tar -xf`, and give podfit the folder",
    rb"PK\x03\x04": "a zip archive, or a workbook not in .xlsx format; unpack it with `unzip`, or save it as .xlsx",
    rb"BZh[1-9]1AY": "compressed with bzip2; unpack it with `bunzip2`",
    rb"\xfd7zXZ\x00": "compressed with xz; unpack it with `unxz`",
    rb"\x28\xb5\x2f\xfd": "compressed with zstd; unpack it with `unzstd`",
    rb"\xd0\xcf\x11\xe0": "an .xls workbook, or one with a password; save it as .xlsx with no password, or as CSV",
    rb"%PDF-": "a PDF; save the table that it was made from as CSV or .xlsx",
}
_TEXT_FORMATS = {
    rb"\A(.*\n){0,5}Name: {2,}\S+\r?\n(Namespace|Roles|Labels): {2,}": (
        f"the output of `kubectl describe`, which leaves out rules of placement; use {DUMP_COMMAND}"
    ),
    rb"^(NAMESPACE +)?(POD +)?NAME +CPU\(cores\) +(CPU ?\(?%|MEMORY\(bytes\))": (
        f"the output of `kubectl top`, which shows use and not requests or room; use {DUMP_COMMAND}. "
        "The use of pods goes to --right-size"
    ),
    rb"\A((node|pod|[a-z]+\.(apps|batch))/[a-z0-9.-]+\s+)+\Z": (
        f"the output of `kubectl get -o name`; use {DUMP_COMMAND}"
    ),
    rb"\ANODE +(NAMESPACE +POD +(CONTAINER +)?)?CPU REQUESTS +CPU LIMITS .*\n\* ": (
        f"the output of kube-capacity, which has sums and percentages; use {DUMP_COMMAND}"
    ),
    rb"^NAME: .*\nLAST DEPLOYED: ": "the output of `helm install` or `helm upgrade`; use `helm template`",
    rb"\A\s*<(?i:!doctype html|html)": "a web page; download the raw file in its place",
    rb"\A(Warning: .*\n)+\{|\A[EWI][0-9]{4} [0-9:.]{15} ": (
        "kubectl's output with its warnings at the top; delete those lines, or dump again without `2>&1`"
    ),
    rb"\A.{0,80}[$%>] kubectl .*\n(\{|apiVersion:)": "copied from a terminal with its command; delete the first line",
    rb"\A(.*\n){0,9}.*\x1b\[[0-9;]*m": "text with a terminal's colour codes; dump again with plain kubectl",
    rb"\Aversion https://git-lfs": "a pointer of Git LFS; fetch the file with `git lfs pull`",
}
NO_BREAK_SPACES = "replace the no-break spaces, which come with text copied from a web page, by plain ones"
_YAML_SLIPS = {
    r"^ *\t": "indent with spaces, not tabs",
    r"^```": "remove the Markdown fence around it",
    r"^\s*//": "a comment starts with #, not //",
    r"\xa0": NO_BREAK_SPACES,
    r"\{\{": "is this a {{ template }} that was never rendered?",
}
"""The causes of syntax errors, by a pattern that shows them."""
_KUBECTL_ERROR = re.compile(
    rb"^(Error from server|Unable to connect to the server|The connection to the server |error: You must be logged in"
    rb"|error: the server doesn't have|No resources found).*",
    re.MULTILINE,
)


def common_yaml_slip(text: str) -> str:
    """What to mend in some lines that are not the YAML that was meant. Empty if they show no common cause."""
    return next((cause for pattern, cause in _YAML_SLIPS.items() if re.search(pattern, text, re.MULTILINE)), "")


def refuse_binary_format(data: bytes) -> None:
    """Raises InputError for an archive, or another binary format that podfit knows and does not read."""
    for start, cause in _BINARY_FORMATS.items():
        if re.match(start, data):
            raise InputError(f"this is {cause}")


def refuse_text_format(text: bytes) -> None:
    """Raises InputError for UTF-8 text that a tool printed for people to read, such as an error of kubectl's."""
    start = text[:_SEARCHED_BYTES]
    for pattern, cause in _TEXT_FORMATS.items():
        if re.search(pattern, start, re.MULTILINE):
            raise InputError(f"this is {cause}")
    if error := _KUBECTL_ERROR.search(start) or _KUBECTL_ERROR.search(text, max(0, len(text) - _SEARCHED_BYTES)):
        message = error[0][:200].decode(errors="replace").strip()
        raise InputError(f"kubectl left a message in it, {message!r}; mend that, and dump again with {DUMP_COMMAND}")
