"""URLs, TLS and ACL users, as docs/redis.md gives them."""

import re
import traceback
from pathlib import Path
from urllib.parse import quote

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.certificates import certificate
from support.deployment import Deployment
from support.events import KEY, chunk, say
from support.servers import HOST, RedisServer, free_port
from support.topologies import SERVICE
from support.waiting import eventually
from turnlog.bus.address import parse_address
from turnlog.bus.permissions import CALLS
from turnlog.consumers import erase
from turnlog.schema import InvalidInput, Misconfigured, TurnlogError
from turnlog.schema.urls import without_secrets
from turnlog.sessions import connect

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs/redis.md").read_text()
SECRET = "hunter2"
ACL, SENTINEL_ACL = re.findall(r"^ACL .*", PAGE.replace("PASSWORD", SECRET), re.MULTILINE)

on_one_server = pytest.mark.on(bus="standalone")


def assert_hides_secret(error):
    assert SECRET[3:] not in "".join(traceback.format_exception(error))


async def refusal(url, directory, kind=Misconfigured):
    """The words in which a start is refused, having made nothing and shown no secret."""
    with pytest.raises(kind) as error:
        await connect(url, directory=directory / "refused").create(KEY)
    assert not (directory / "refused").exists()
    assert_hides_secret(error.value)
    return str(error.value)


async def use(deployment):
    async with deployment.consuming(), deployment.connect() as log:
        await log.create(KEY, state={"app:a": 1})
        async with log.follow(KEY) as feed:
            await log.append_many(KEY, [chunk("H"), say("Hi", **{"user:b": 2})])
            assert [(await anext(feed)).kind for _ in range(3)] == ["created", "chunk", "event"]
        assert (await log.get(KEY)).state == {"app:a": 1, "user:b": 2}
        await log.delete(KEY)
        assert await log.list() == []
        return await log.status()


def logged_in(url, user="turnlog"):
    return url.replace("//", f"//{user}:{SECRET}@", 1)


def test_the_urls_on_the_page_name_their_servers():
    urls = re.findall(r"`(rediss?(?:\+\w+)?://[^`]+)`", PAGE)
    assert [(each.kind, each.seeds[-1], each.service) for each in map(parse_address, urls)] == [
        ("", ("host", 6379), ""),
        ("sentinel", ("three", 26379), "mymaster"),
        ("cluster", ("two", 6379), ""),
        ("", ("host", 6379), ""),
        ("sentinel", ("one", 26379), "mymaster"),
        ("cluster", ("one", 6379), ""),
    ]


@settings(derandomize=True, max_examples=50, deadline=None)
@given(
    st.sampled_from(["redis://{}b", "redis+cluster://{}a,b", "redis+sentinel://{}a,b/m"]), st.text()
)
def test_any_password_arrives_whole_and_is_never_shown(form, text):
    url = form.format(f"ann:{quote(SECRET + text, safe='')}@")
    assert parse_address(url).options["password"] == SECRET + text
    assert without_secrets(url) == form.format("")


def test_sentinels_get_neither_the_masters_login_nor_its_database():
    address = parse_address("valkey+sentinel://ann:a%2Fb@[::1]:1,b/m/3")
    assert address.seeds == (("::1", 1), ("b", 26379))
    assert (address.options["password"], address.options["db"]) == ("a/b", 3)
    assert (address.sentinel_options["password"], address.sentinel_options["db"]) == (None, 0)


@pytest.mark.parametrize(
    "url",
    [
        "redis://ann:hunter2@{0},{0}",
        "redis://ann:hunter2@{0}/zero",
        "redis://ann:hunter2@{0}?no_such_option=1",
        "redis://ann:hunter2@{0}?ssl_ca_certs=but-no-tls.pem",
        "redis://ann:hun/ter2@{0}",
        "redis://ann:hun#ter2@{0}",
        "redis://ann:hun?ter2@{0}",
        "redis://ann:1?ter2@{0}",
        "redis+cluster://ann:hunter2@{0}/1",
        "redis+cluster://",
        "redis+sentinel://{0}?sentinel_password=hun@ter2",
        "redis+proxy://ann:hunter2@{0}",
    ],
)
def test_a_bad_url_gets_an_example(url):
    with pytest.raises(InvalidInput, match="such as redis") as error:
        parse_address(url.format("host:1"))
    assert_hides_secret(error.value)


@pytest.mark.on(bus=["standalone", "redis-7.0", "valkey", "sentinel", "cluster"])
async def test_the_user_on_the_page_can_do_everything(deployment):
    redis = deployment.redis
    nodes = getattr(redis, "nodes", [redis])
    for node in nodes:
        node.client.execute_command(*ACL.split())
    deployment.bus = logged_in(redis.url)
    for sentinel in getattr(redis, "sentinels", ()):
        sentinel.client.execute_command(*SENTINEL_ACL.split())
        deployment.bus = (
            f"{logged_in(redis.url)}/2?sentinel_username=turnlog&sentinel_password={SECRET}"
        )
    await use(deployment)
    async with deployment.connect() as log:
        assert (await erase(log, KEY.app, KEY.user)).pending == []
    denied = {entry["object"] for node in nodes for entry in node.client.acl_log()}
    assert denied <= {"client|setinfo"}


@on_one_server
def test_the_check_at_the_start_covers_every_command_in_the_source(redis_server):
    source = "".join(
        path.read_text() for path in (ROOT / "bus").rglob("*.*") if path.suffix in (".py", ".lua")
    )
    known = {name.upper() for name in map(bytes.decode, redis_server.client.command_list())}
    used = set(re.findall(r"""["']([A-Z]+)["']""", source)) & known
    by_being_used = {"CLUSTER", "EVAL", "INFO", "SENTINEL"}
    optional = {"BGREWRITEAOF", "BGSAVE", "CONFIG"}
    assert used - by_being_used - optional <= {call.split()[0] for call in CALLS}


@pytest.mark.on(bus=["standalone", "redis-7.0", "valkey"])
async def test_what_a_user_lacks_is_named_before_anything_is_written(redis_server, tmp_path):
    client, url = redis_server.client, logged_in(redis_server.url)
    for rules, named in [
        ("-xtrim -time", "may not run TIME, XTRIM for"),
        ("resetkeys ~other:*", "more for the keys turnlog:*"),
        ("-info", "'info'"),
        ("-eval", "'eval'"),
        ("resetpass >other", "user name or password"),
    ]:
        client.acl_deluser("turnlog")
        client.execute_command(*ACL.split(), *rules.split())
        assert named in await refusal(url, tmp_path)
    assert client.dbsize() == 0


@on_one_server
async def test_a_managed_server_that_denies_config_works_by_way_of_history(deployment):
    deployment.redis.client.execute_command(*ACL.split(), "-config")
    deployment.bus = logged_in(deployment.bus)
    assert (await use(deployment)).acknowledged_by == "history"


@pytest.mark.on(bus="sentinel")
async def test_what_is_wrong_with_a_sentinel_url_is_named(redis_server, tmp_path):
    url, sentinels = redis_server.url, redis_server.sentinels
    assert "redis+sentinel://one" in await refusal(sentinels[0].url, tmp_path)
    assert "a master 'other'" in await refusal(url.replace(f"/{SERVICE}", "/other"), tmp_path)
    assert "user name or password: check" in await refusal(logged_in(url), tmp_path)
    assert "?sentinel_username=" in await refusal(f"{url}?sentinel_password={SECRET}", tmp_path)
    master = redis_server.master_of().url
    assert "not in a cluster" in await refusal(master.replace(":", "+cluster:", 1), tmp_path)
    assert "not a sentinel" in await refusal(master.replace(":", "+sentinel:", 1) + "/m", tmp_path)


@pytest.mark.on(bus="cluster")
async def test_each_master_of_a_cluster_is_checked(redis_server, tmp_path):
    url, masters = redis_server.url, redis_server.masters
    assert "redis+cluster://one" in await refusal(masters[0].url, tmp_path)
    assert "user name or password" in await refusal(logged_in(url), tmp_path)
    for master in masters:
        master.client.config_set("maxmemory", "1gb", "maxmemory-policy", "volatile-lru")
        assert f":{master.port} may evict" in await refusal(url, tmp_path)
        master.client.config_set("maxmemory-policy", "noeviction")
    assert [master.client.dbsize() for master in masters] == [0, 0, 0]


@pytest.fixture
def tls(tmp_path):
    """Options by which a server speaks TLS, and the query by which a client is let in."""
    crt, key = certificate(tmp_path, "ours")
    args = ["--tls-cert-file", crt, "--tls-key-file", key, "--tls-ca-cert-file", crt]
    return args, f"?ssl_ca_certs={crt}&ssl_certfile={crt}&ssl_keyfile={key}"


async def test_tls_works_and_each_fault_of_a_certificate_is_named(tls, tmp_path):
    (args, query), port = tls, free_port()
    url, trusting = f"rediss://:{SECRET}@{HOST}:{port}", query.partition("&")[0]
    crt, key = certificate(tmp_path, "theirs")
    args = [*args, "--tls-port", port, "--requirepass", SECRET]
    with RedisServer(tmp_path / "redis", local=True, args=args) as server:
        for wrong, named in [
            (url, "not trusted: self"),
            (url.replace(HOST, "localhost") + query, "not valid for 'localhost'"),
            (f"{url}?ssl_ca_certs={tmp_path}/absent.crt", "absent.crt"),
            (f"{url}?ssl_certfile={tmp_path}/ours.crt&ssl_keyfile={key}", "mismatch"),
        ]:
            assert named in await refusal(wrong, tmp_path)
        for wrong, named in [
            (url + trusting, "client certificate"),
            (f"{url}{trusting}&ssl_certfile={crt}&ssl_keyfile={key}", "client certificate"),
            (url.replace("rediss", "redis"), "`rediss`"),
        ]:
            assert named in await refusal(wrong, tmp_path, TurnlogError)
        server.url = url + query
        with Deployment(server, tmp_path / "turnlog") as deployment:
            assert (await use(deployment)).acknowledged_by == "bus"


@pytest.mark.parametrize("kind", ["sentinel", "cluster"])
async def test_masters_are_found_and_reached_over_tls(kind, tls, tmp_path):
    (args, query), port, sentinel_port = tls, free_port(), free_port()
    args = [*args, "--tls-replication", "yes", "--tls-cluster", "yes"]
    clustered = ["--cluster-enabled", "yes", "--cluster-port", free_port()] * (kind == "cluster")
    config = tmp_path / "sentinel.conf"
    config.write_text(f"sentinel monitor {SERVICE} {HOST} {port} 1\n")
    watching = ["--sentinel", *args, "--tls-port", sentinel_port]
    with (
        RedisServer(
            tmp_path / "a", local=True, args=[*args, "--tls-port", port, *clustered]
        ) as node,
        RedisServer(tmp_path / "b", fsync=False, config=config, args=watching),
    ):
        node.url = f"rediss+sentinel://{HOST}:{sentinel_port}/{SERVICE}{query}"
        if clustered:
            node.url = f"rediss+cluster://{HOST}:{port}{query}"
            node.client.execute_command("CLUSTER", "ADDSLOTSRANGE", 0, 16383)
            await eventually(lambda: node.client.cluster("INFO")["cluster_state"] == "ok")
        with Deployment(node, tmp_path / "turnlog") as deployment:
            # It fsyncs and has no replica, but one may come at any time.
            assert (await use(deployment)).acknowledged_by == "history"
