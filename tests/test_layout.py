"""What an import loads, and what a built package holds."""

import shutil
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
SOURCE_FOLDERS = PROJECT["tool"]["setuptools"]["package-dir"].values()
SHIPPED = ("*.py", "*.lua", "*.sql", "static/*", "py.typed")

WEB = ("starlette", "uvicorn", "httptools", "turnlog.consumers")
CLI = ("typer", "click", "rich", "rattler", "turnlog.cli")
ADK = ("google.adk", "google.genai", "turnlog.producers")


def test_importing_the_client_loads_no_web_cli_or_adk_code():
    script = "import sys, turnlog.sessions; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert "turnlog.sessions" in loaded
    assert loaded & {*WEB, *CLI, *ADK} == set()


def test_a_wheel_built_from_the_sdist_holds_all_the_source_and_nothing_else(tmp_path):
    # Build a copy: a file list left by an earlier build would hide what the settings miss.
    checkout = tmp_path / "checkout"
    leftovers = shutil.ignore_patterns(".*", "*.egg-info", "__pycache__", "build", "node_modules")
    shutil.copytree(ROOT, checkout, ignore=leftovers)
    source = {
        f"turnlog/{path.relative_to(checkout).as_posix()}"
        for folder in SOURCE_FOLDERS
        for pattern in SHIPPED
        for path in (checkout / folder).rglob(pattern)
    }

    build = [sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, checkout]
    subprocess.run(build, check=True, cwd=tmp_path)
    [wheel] = tmp_path.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        packed = {name for name in archive.namelist() if ".dist-info/" not in name}

    assert {f"turnlog/{folder}/py.typed" for folder in SOURCE_FOLDERS} <= source
    assert source - packed == set()
    homes = tuple(f"turnlog/{folder}/" for folder in SOURCE_FOLDERS)
    assert {name for name in packed if not name.startswith(homes)} == set()
