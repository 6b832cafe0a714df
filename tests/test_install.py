"""A plain install, away from the checkout, runs the demo."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support.commands import Shell

ROOT = Path(__file__).parents[1]
UV = (sys.executable, "-m", "uv", "--quiet")


@pytest.fixture
def checkout(tmp_path):
    """A copy of the working tree, so that the test needs no commit and builds leave no trace."""
    leftovers = shutil.ignore_patterns(".*", "*.egg-info", "__pycache__", "build", "node_modules")
    return shutil.copytree(ROOT, tmp_path / "checkout", ignore=leftovers)


def as_wheel(checkout):
    dist = checkout.parent / "dist"
    subprocess.run([*UV, "build", "--wheel", "--out-dir", dist, checkout], check=True)
    [wheel] = dist.glob("*.whl")
    return wheel


def as_git_url(checkout):
    git = ("git", "-c", "user.name=test", "-c", "user.email=test@example.invalid")
    shutil.copy(ROOT / ".gitignore", checkout)
    for args in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "--message", "Test"]):
        subprocess.run([*git, *args], cwd=checkout, check=True, capture_output=True)
    return f"git+{checkout.as_uri()}"


@pytest.mark.parametrize("package", [as_wheel, as_git_url])
async def test_the_demo_runs_from_a_fresh_install(package, checkout, tmp_path):
    venv = tmp_path / "venv"
    subprocess.run([*UV, "venv", "--python", sys.executable, venv], check=True)
    subprocess.run([*UV, "pip", "install", "--python", venv, package(checkout)], check=True)
    shutil.rmtree(checkout)

    with Shell(tmp_path) as shell:
        shell.env.pop("PYTHONPATH", None)
        turnlog = [venv / "bin" / "turnlog"]
        demo = await shell.run("demo", "--once", "--port", 0, program=turnlog)
        assert "transfers to billing" in demo.out
        assert (await shell.run("audit", "verify", "--json", program=turnlog)).json["records"] > 0
