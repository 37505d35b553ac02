# It reads the cluster of your kubeconfig, so it is kept apart from the scenarios that run on bundled data.
version: 1
question: snapshot
description: Save the live cluster into the run's folder.
out: cluster.json
