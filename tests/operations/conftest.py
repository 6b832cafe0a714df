import pytest

from support.agents import Scripted
from support.commands import Shell


@pytest.fixture
def agent(tmp_path):
    return Scripted(tmp_path)


@pytest.fixture
def cli(deployment, agent, tmp_path):
    with Shell(tmp_path, deployment.env | agent.worker_env) as shell:
        yield shell
