"""The command that lists the bundled examples."""

import podfit

_ABOUT = {
    "gpu-lab": "GPU racks with training gangs, priorities and shared GPUs",
    "shop": "Services in three zones, with spread rules, disruption budgets and an autoscaler",
    "training-queue": "A day of jobs that arrive and finish, among them three large gangs",
}


def examples() -> None:
    """List the bundled examples, and where their files are."""
    from podfit.scenarios.bundled import EXAMPLES, example_names

    print("Clusters, as in `podfit place --example gpu-lab`:")
    for name in example_names():
        print(f"  {name:16}{_ABOUT.get(name, '')}")
    print(f"\nTheir files:         {EXAMPLES / 'clusters'}")
    print(f"Node types to buy:   {podfit.example('catalog.csv')}")
    print(f"Scenarios to run:    {EXAMPLES / 'scenarios'}")
    print("\nAll names, sizes and prices are made up.")
