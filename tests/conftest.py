import pytest
from hypothesis import settings
from threadpoolctl import threadpool_limits

import similarity_learn  # noqa: F401  (loads the thread pools that are limited below)

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=15, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True, scope="session")
def one_thread():
    """The matrices are tiny, and the test processes share the cores."""
    with threadpool_limits(1):
        yield
