"""The example files that come with podfit."""

from pathlib import Path

from podfit.encoding.errors import InputError

EXAMPLES = Path(__file__).parent / "examples"


def example_names() -> list[str]:
    """Each is a folder that holds one cluster."""
    return sorted(each.name for each in (EXAMPLES / "clusters").iterdir() if each.is_dir())


def example(name: str) -> Path:
    """The path of a bundled example.

    Parameters
    ----------
    name
        A cluster, such as `"gpu-lab"`, or another bundled file, such as `"catalog.csv"`.
    """
    if name in example_names():
        return EXAMPLES / "clusters" / name
    files = {each.relative_to(EXAMPLES).as_posix(): each for each in EXAMPLES.rglob("*")}
    if name not in files:
        raise InputError(f"there is no example {name!r}; the clusters are {', '.join(example_names())}")
    return files[name]
