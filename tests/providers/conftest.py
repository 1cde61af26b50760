from tests.grading.conftest import _provider, desk, upstream  # noqa: F401
