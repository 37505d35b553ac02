"""The releases of Kubernetes from which placement differs, under default feature gates. 36 stands for 1.36."""

CHECKED_MINOR = 34
"""The release that podfit is compared with, and that a cluster is taken to run unless something tells."""
NEWEST_MINOR = 37
"""The newest release whose changes are known."""

SCORES_FIRST_AVAILABLE = 35
BATCHES_EQUAL_PODS = 35
SERVES_EXTENDED_RESOURCES = 36
SORTS_SLICES = 36
SCORES_CHANGE_IN_BALANCE = 36
SCORES_IMAGE_VOLUMES = 36
FILTERS_DECLARED_FEATURES = 36
SCORES_FREE_STORAGE = 37
REQUIRES_CSI_DRIVERS = 37
COMPARES_RESIZE_TOTALS = 37

RESTART_ALL_CONTAINERS = "RestartAllContainersOnContainerExits"
HOST_NETWORK_IN_USER_NAMESPACE = "UserNamespacesHostNetworkSupport"
SCHEDULING_FEATURES = (RESTART_ALL_CONTAINERS, HOST_NETWORK_IN_USER_NAMESPACE)
"""The declared features of a node that a pod's spec may call for."""
DEFAULT_FEATURES = (RESTART_ALL_CONTAINERS,)
"""Those that a kubelet declares from 1.36 without being configured to."""
