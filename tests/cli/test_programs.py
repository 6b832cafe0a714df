"""Finding and fetching programs, from a conda channel that the tests make."""

import io
import json
import shutil
import subprocess
import tarfile
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.servers import HOST, free_port
from turnlog.cli.embedded import conda_program, find_redis_server, programs
from turnlog.schema import Unavailable


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "my caché"))
    return tmp_path / "my caché"


@pytest.fixture
def channel(tmp_path):
    """A channel with one package, `greeter`, whose program `greet` prints hello."""
    index = {"name": "greeter", "version": "1", "build": "0", "build_number": 0, "depends": []}
    paths = {"paths_version": 1, "paths": [{"_path": "bin/greet", "path_type": "hardlink"}]}
    files = {
        "bin/greet": "#!/bin/sh\necho hello\n",
        "info/index.json": json.dumps(index),
        "info/paths.json": json.dumps(paths),
    }
    package = tmp_path / "channel" / "noarch" / "greeter-1-0.tar.bz2"
    package.parent.mkdir(parents=True)
    with tarfile.open(package, "w:bz2") as archive:
        for name, text in files.items():
            member = tarfile.TarInfo(name)
            member.size, member.mode = len(text), 0o755
            archive.addfile(member, io.BytesIO(text.encode()))
    repodata = {"info": {"subdir": "noarch"}, "packages": {package.name: index}}
    package.with_name("repodata.json").write_text(json.dumps(repodata))
    return tmp_path / "channel"


def greet(channel, **options):
    program = conda_program("greeter", "greet", channel=channel.as_uri(), **options)
    return subprocess.check_output([program], text=True)


def test_a_program_is_fetched_once_and_the_user_is_told(channel):
    told = []
    assert greet(channel, notify=told.append) == "hello\n"
    shutil.rmtree(channel)
    assert greet(channel, notify=told.append) == "hello\n"
    assert [sentence.split()[:2] for sentence in told] == [["Fetching", "greet"]]


def test_fetches_at_the_same_time_all_get_the_program(channel):
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(greet, [channel] * 4)) == ["hello\n"] * 4


def test_what_an_interrupted_fetch_left_is_not_trusted(channel):
    program = conda_program("greeter", "greet", channel=channel.as_uri())
    program.write_text("#!/bin/sh\necho hel")
    program.parents[1].unlink()
    assert greet(channel) == "hello\n"


def test_an_unreachable_channel_is_named():
    channel = f"http://{HOST}:{free_port()}/channel"
    with pytest.raises(Unavailable, match=f"greet from {channel}.*Is this machine online"):
        conda_program("greeter", "greet", channel=channel)


def test_a_package_with_no_build_for_this_machine_says_so(channel):
    with pytest.raises(Unavailable, match="no build for this machine"):
        conda_program("other", "other", channel=channel.as_uri())


def test_a_program_that_the_package_lacks_is_named(channel):
    with pytest.raises(Unavailable, match="has no program wave"):
        conda_program("greeter", "wave", channel=channel.as_uri())


@pytest.mark.parametrize(
    ("version", "is_used"),
    [
        ("Redis server v=7.0.15 sha=00000000:0", True),
        ("Redis server v=10.0.0 sha=00000000:0", True),
        ("Valkey server v=9.1.0 sha=00000000:0", True),
        ("Redis server v=6.2.14 sha=00000000:0", False),
        ("error while loading shared libraries", False),
    ],
)
def test_the_paths_redis_is_used_only_if_new_enough(tmp_path, monkeypatch, version, is_used):
    installed, fetched = tmp_path / "redis-server", tmp_path / "fetched"
    installed.write_text(f"#!/bin/sh\necho '{version}'\n")
    installed.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(programs, "conda_program", lambda *_, **__: fetched)
    assert find_redis_server() == (installed if is_used else fetched)
