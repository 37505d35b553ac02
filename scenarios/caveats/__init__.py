"""The caveats that are known only once a whole cluster is assembled."""
