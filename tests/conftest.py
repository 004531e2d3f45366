import contextlib

import jax
import matplotlib
import pytest
from hypothesis import settings

matplotlib.use("Agg")
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

_compiled = []
jax.monitoring.register_event_duration_secs_listener(
    lambda event, seconds, **details: event.endswith("backend_compile_duration") and _compiled.append(details)
)


@pytest.fixture
def compilations():
    """A context manager whose list holds, afterwards, an entry for each compilation inside it."""

    @contextlib.contextmanager
    def watch():
        seen, before = [], len(_compiled)
        try:
            yield seen
        finally:
            seen.extend(_compiled[before:])

    return watch
