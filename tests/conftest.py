from tests.kube.conftest import plane  # noqa: F401
