import pytest

from gangline.localcluster.cluster import cpu_agents
from support.installation import site_on_mesos


@pytest.fixture(scope="module")
def shared_site(tmp_path_factory):
    with site_on_mesos(tmp_path_factory.mktemp("site"), cpu_agents([2, 2])) as site:
        yield site


@pytest.fixture
def site(shared_site):
    yield shared_site
    if not shared_site.server:
        shared_site.serve()
    shared_site.clear()
