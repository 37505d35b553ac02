"""The command that lists the bundled examples."""

import podfit


def examples() -> None:
    """List the bundled clusters, for --example, and where their files are."""
    from podfit.scenarios.bundled import example_names

    for name in example_names():
        print(f"{name:12} {podfit.example(name)}")
