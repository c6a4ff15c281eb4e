"""A job database of each kind."""

import pytest


@pytest.fixture(params=["sqlite", "postgres"])
def jobs_url(request):
    """What --jobs-url is set to: nothing, for SQLite inside the store."""
    return request.getfixturevalue("postgres").new_url() if request.param == "postgres" else ""
