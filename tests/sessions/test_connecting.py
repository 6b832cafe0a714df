import asyncio

import pytest

from support.events import KEY, say
from support.servers import RedisServer, free_port
from turnlog.history import migrations
from turnlog.schema import InvalidInput, Misconfigured, SessionKey, Unavailable
from turnlog.schema.urls import without_secrets
from turnlog.sessions import Settings, connect


def everything_in(redis):
    return {key: redis.dump(key) for key in redis.scan_iter()}


@pytest.mark.parametrize(
    "url", ["redis://ann:hunter2@{}/0", "redis://:hunter2@{}", "redis://{}?password=hunter2"]
)
async def test_an_unreachable_redis_is_named_without_its_password(url, tmp_path):
    address = f"127.0.0.1:{free_port()}"
    with pytest.raises(Unavailable, match=f"redis://{address}") as error:
        await connect(url.format(address), directory=tmp_path / "new").status()
    assert "hunter2" not in str(error.value)
    assert not (tmp_path / "new").exists()


@pytest.mark.parametrize("password", ["hun/ter2", "hun?ter2", "hun@ter2", "hun#ter2"])
def test_a_password_typed_without_escapes_is_hidden_too(password):
    assert without_secrets(f"redis://ann:{password}@db:1/0") == "redis://db:1/0"
    assert without_secrets(f"redis://db:1/0?password={password}") == "redis://db:1/0"


@pytest.mark.parametrize(
    "text",
    [
        "host=db user=ann password=hunter2 dbname=agents",
        "password = 'hunter2' host=db",
        "Host=db;Password=hunter2",
        "Server=db;Pwd=hunter2",
        "postgresql://ann:hunter2/agents",
        "redis://:hunter2",
        "db:6379,password=hunter2,ssl=True",
    ],
)
def test_the_password_of_a_connection_string_given_for_a_url_is_hidden(text):
    assert "hunter2" not in without_secrets(text)


async def test_a_redis_that_does_not_answer_is_named(deployment):
    deployment.redis.pause()
    with pytest.raises(Unavailable, match=f"{deployment.redis.url} did not answer"):
        await deployment.connect().status()


async def test_with_nothing_running_the_error_says_how_to_start(tmp_path):
    with pytest.raises(Unavailable, match="turnlog up"):
        await connect(directory=tmp_path).get(KEY)


async def test_a_wrong_password_is_named(deployment):
    deployment.redis.client.config_set("requirepass", "right")
    for url in (deployment.redis.url, deployment.redis.url.replace("//", "//:hunter2@")):
        with pytest.raises(Misconfigured, match="password") as error:
            await deployment.connect(bus=url).status()
        assert "hunter2" not in str(error.value)


@pytest.mark.parametrize("options", [{"bus": "localhost:6379"}, {"history": "history.db"}])
async def test_a_url_of_the_wrong_kind_gets_an_example(deployment, options):
    with pytest.raises(InvalidInput, match="such as"):
        await deployment.connect(**options).status()


@pytest.mark.parametrize("timeout", [0, -1, float("nan"), float("inf"), "10", None])
def test_a_timeout_that_is_no_number_of_seconds_is_refused(timeout, tmp_path):
    with pytest.raises(InvalidInput, match="`timeout` must be"):
        connect(directory=tmp_path, timeout=timeout)


async def test_url_options_cannot_change_the_shape_of_replies(log, deployment):
    await log.create(KEY)
    options = "protocol=3&decode_responses=true&legacy_responses=false"
    async with deployment.connect(bus=f"{deployment.redis.url}?{options}") as other:
        record = await other.append(KEY, say("é"))
        assert (await other.get(KEY)).records == [record]


@pytest.mark.parametrize("policy", ["allkeys-lru", "volatile-lru"])
async def test_a_redis_that_may_evict_is_refused(deployment, policy):
    deployment.redis.client.config_set("maxmemory", "1gb", "maxmemory-policy", policy)
    with pytest.raises(Misconfigured, match=f"evict.*{policy}"):
        await deployment.connect().create(KEY)
    assert not deployment.directory.exists()


@pytest.mark.on(history="sqlite")
async def test_a_newer_format_is_refused_and_nothing_changes(deployment):
    async with deployment.connect() as log:
        await log.create(KEY)
    deployment.sql("UPDATE turnlog_deployment SET format = 99")
    before = deployment.history_file.read_bytes(), everything_in(deployment.redis.client)
    with pytest.raises(Misconfigured, match=r"format 99.*Upgrade turnlog"):
        await deployment.connect().append(KEY, say("x"))
    assert (deployment.history_file.read_bytes(), everything_in(deployment.redis.client)) == before


async def test_a_bus_of_another_deployment_is_refused_and_nothing_changes(deployment, tmp_path):
    async with deployment.connect() as log:
        await log.create(KEY)
    with RedisServer(tmp_path / "other") as other:
        async with connect(other.url, f"sqlite:///{tmp_path}/used.db") as log:
            await log.create(KEY)
    before = (tmp_path / "used.db").read_bytes(), everything_in(deployment.redis.client)
    for history in ("used.db", "new.db"):
        with pytest.raises(Misconfigured, match="another history"):
            await deployment.connect(history=f"sqlite:///{tmp_path}/{history}").create(KEY)
    assert ((tmp_path / "used.db").read_bytes(), everything_in(deployment.redis.client)) == before
    assert not (tmp_path / "new.db").exists()


async def test_a_file_that_is_no_database_is_left_alone(deployment, tmp_path):
    (tmp_path / "notes.txt").write_text("Buy milk. " * 100)
    with pytest.raises(Misconfigured, match="not a SQLite database"):
        await deployment.connect(history=f"sqlite:///{tmp_path}/notes.txt").status()
    assert (tmp_path / "notes.txt").read_text() == "Buy milk. " * 100


async def test_an_older_history_is_migrated_whole_or_not_at_all(deployment, tmp_path, monkeypatch):
    async with deployment.connect() as log:
        await log.create(KEY, state={"kept": 1})
    newer, formats = tmp_path / "newer.sql", len(migrations.MIGRATIONS)
    monkeypatch.setattr(migrations, "MIGRATIONS", [*migrations.MIGRATIONS, newer])

    newer.write_text("CREATE TABLE added (note $text);\nBROKEN;\n")
    with pytest.raises(Unavailable, match="BROKEN"):
        await deployment.connect().status()
    assert deployment.sql("SELECT format FROM turnlog_deployment") == [(formats,)]

    newer.write_text("CREATE TABLE added (note $text);\n")
    async with deployment.connect() as log:
        assert (await log.get(KEY)).state == {"kept": 1}
    assert deployment.sql("SELECT format FROM turnlog_deployment") == [(formats + 1,)]


async def test_clients_that_start_together_agree_on_one_deployment(deployment):
    async def create(n):
        async with deployment.connect() as log:
            await log.create(SessionKey("shop", f"user{n}", "s"))

    await asyncio.gather(*map(create, range(8)))
    async with deployment.connect() as log:
        assert len(await log.list()) == 8


async def test_the_partition_count_is_fixed_at_first_use(deployment, monkeypatch):
    for wanted in ("3", "5"):
        monkeypatch.setenv("TURNLOG_PARTITIONS", wanted)
        async with deployment.connect() as log:
            assert (await log.status()).partitions == 3
    monkeypatch.setenv("TURNLOG_PARTITIONS", "many")
    with pytest.raises(InvalidInput, match="1 to 256"):
        Settings()
