"""From the price sheets that users have to node types. `podfit.scenarios.catalog` puts the steps in order."""
