"""From the price sheets that users have to node types. `podfit.scenarios.buying.catalog` puts the steps in order."""
