"""Plans that change a running cluster, as steps and as a script that carries them out."""
