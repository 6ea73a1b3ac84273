import pytest

from support.images import Layout
from support.registries import Registry


@pytest.fixture(scope="session")
def layout(tmp_path_factory):
    built = Layout(tmp_path_factory.mktemp("layout"))
    built.image(
        "plain",
        Env=["PATH=/usr/local/bin:/bin", "FROM_IMAGE=a 'b' $c", "REPLACED=old", "RANK=99"],
        Entrypoint=["sh", "-c"],
        Cmd=["echo own command in $PWD"],
        WorkingDir="/opt",
    )
    return built


@pytest.fixture(scope="module")
def registry(tmp_path_factory):
    with Registry(tmp_path_factory.getbasetemp() / "registry") as running:
        yield running


@pytest.fixture(scope="module")
def private_registry(tmp_path_factory):
    with Registry(tmp_path_factory.getbasetemp() / "registry", login="password") as running:
        yield running


@pytest.fixture(scope="module")
def image(layout, registry):
    return registry.push(layout, "plain")


@pytest.fixture(autouse=True)
def _no_login_of_the_developers(monkeypatch, tmp_path):
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path / "no-docker"))
