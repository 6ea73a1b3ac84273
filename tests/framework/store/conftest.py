import pytest

from support.stores import opened


@pytest.fixture
def path(tmp_path):
    return tmp_path / "jobs.db"


@pytest.fixture
def store(path):
    with opened(path) as store:
        yield store
