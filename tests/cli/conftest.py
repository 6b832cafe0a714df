import pytest

from support.commands import Shell


@pytest.fixture
def shell(tmp_path):
    """An empty folder, with no servers named."""
    with Shell(tmp_path) as shell:
        yield shell


@pytest.fixture
def cli(deployment, tmp_path):
    """A shell whose environment names the deployment's servers."""
    with Shell(tmp_path, deployment.env) as shell:
        yield shell
