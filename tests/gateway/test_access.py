"""Who may call what: every route of the table, with every kind of caller."""

import hmac
import logging
import sys
import time

import jwt
import pytest
from msgspec.structs import replace
from websockets.exceptions import InvalidStatus

from support.commands import Shell
from support.events import KEY
from support.gateway import API_KEY, Gateway, bearer, path_of, path_to, serving, snippets, token_for
from turnlog.consumers.tokens import make_token, read_token
from turnlog.consumers.ui import create_app
from turnlog.consumers.ui.app import ROUTES
from turnlog.schema import InvalidInput

GUARDED = [route for route in ROUTES if route.needs != "nothing"]
SITE = "https://shop.example"


def signed(claims, key=None, algorithm="HS256"):
    """A token that `make_token` would not make. A claim of None is left out."""
    usual = {"app": "shop", "sub": "ann", "scope": "write", "exp": int(time.time()) + 60}
    claims = {name: value for name, value in (usual | claims).items() if value is not None}
    documented = hmac.digest(API_KEY.encode(), b"turnlog token", "sha256")
    return jwt.encode(claims, documented if key is None else key, algorithm)


async def visit(gateway, route, credential, *, session="s1", origin=None):
    """The status and, for a refusal, the body."""
    path = path_to(route, replace(KEY, session=session))
    if route.method == "WEBSOCKET":
        try:
            async with gateway.socket(credential, path, origin=origin):
                return 101, b""
        except InvalidStatus as refusal:
            return refusal.response.status_code, bytes(refusal.response.body)
    headers = {"authorization": f"Bearer {credential}".strip().encode()}
    headers |= {"origin": origin} if origin else {}
    async with gateway.stream(route.method, path, headers=headers, content=b"{}") as response:
        return response.status_code, await response.aread() if response.is_error else b""


async def answers(gateway, routes, credential, **options):
    """The different answers of the routes, for a session that exists and one that does not."""
    assert routes
    return {
        await visit(gateway, route, credential, session=session, **options)
        for route in routes
        for session in ("s1", "absent")
    }


async def assert_untouched(log, key):
    assert [(each.key, each.seq) for each in await log.list()] == [(key, 0)]
    assert await log.open_runs(key) == []


def test_data_is_never_open_and_no_route_that_writes_takes_a_read_token():
    for route in ROUTES:
        assert route.path.startswith("/v1/") == (route.needs != "nothing"), route.path
        if route.method in ("POST", "DELETE"):
            assert route.needs in ("write", "key"), route.path
    # These check tokens themselves, which no walk can test: each has its own test of that.
    assert [route.path for route in ROUTES if route.needs == "caller"] == ["/v1/socket"]


@pytest.mark.filterwarnings("ignore::jwt.warnings.InsecureKeyLengthWarning")
async def test_without_a_valid_credential_every_route_gives_one_answer(gateway, log, key):
    now = int(time.time())
    assert read_token(API_KEY, signed({}))
    wrong = [
        *("", "é", "a.b.c", API_KEY[:-1], f"{API_KEY}x", token_for(key)[:-2]),
        make_token("another-deployments-key", "shop", "ann"),
        *(signed({"exp": each}) for each in (now - 1, None, now + 2 * 86_400, "never")),
        *(signed(each) for each in ({"sub": None}, {"app": None}, {"scope": "admin"})),
        *(signed({}, API_KEY), signed({}, "", "none"), signed({}, algorithm="HS512")),
    ]
    [(status, _)] = {each for one in wrong for each in await answers(gateway, GUARDED, one)}
    assert status == 401
    del gateway.headers["authorization"]
    assert (await gateway.get(path_of(key))).headers["www-authenticate"] == "Bearer"
    await assert_untouched(log, key)


async def test_a_foreign_token_is_refused_alike_whatever_exists(gateway, log, key):
    for foreign in (
        token_for(replace(key, user="bob"), write=True),
        token_for(replace(key, app="bank"), write=True),
        token_for(replace(key, session="s2"), only=True, write=True),
    ):
        for route in GUARDED:
            if route.needs != "caller":
                [(status, _)] = await answers(gateway, [route], foreign)
                assert status == 403, route
    await assert_untouched(log, key)


@pytest.mark.parametrize("write", [False, True])
async def test_a_token_gets_just_the_routes_that_its_scope_allows(gateway, log, key, write):
    allowed = ("caller", "read", "write") if write else ("caller", "read")
    for route in GUARDED:
        status, _ = await visit(gateway, route, token_for(key, write=write))
        assert status != 401 and status < 500, route
        assert (status != 403) == (route.needs in allowed), route
    await assert_untouched(log, key)


async def test_a_session_token_opens_its_session_and_not_the_list(gateway, key):
    gateway.headers.update(bearer(token_for(key, only=True)))
    assert (await gateway.get(path_of(key))).status_code == 200
    assert (await gateway.get("/v1/apps/shop/users/ann/sessions")).status_code == 403


async def test_streams_end_when_their_token_does(gateway, key):
    token = token_for(key, seconds=3)
    del gateway.headers["authorization"]
    async with gateway.viewing(key, token=token) as viewer, gateway.socket(token) as socket:
        assert (await viewer.frame())["kind"] == "created"
        assert await viewer.frame() is None
        assert time.time() > jwt.decode(token, options={"verify_signature": False})["exp"] - 0.1
        assert await socket.close_code() == 4401


async def test_a_credential_in_the_url_only_reads_and_is_never_logged(gateway, key, caplog):
    caplog.set_level(logging.DEBUG)
    del gateway.headers["authorization"]
    for name, credential in (("key", API_KEY), ("token", token_for(key, write=True))):
        read = await gateway.get(path_of(key), params={name: credential})
        assert read.status_code == 200
        assert read.headers["cache-control"] == "no-store"
        assert read.headers["referrer-policy"] == "no-referrer"
        assert (await gateway.post(path_of(key), params={name: credential})).status_code == 401
        async with gateway.socket(credential):
            pass
        with pytest.raises(InvalidStatus):
            async with gateway.socket(credential, origin=SITE):
                pass
        clients = ("http", "websockets.client")
        logged = [each.getMessage() for each in caplog.records if not each.name.startswith(clients)]
        assert credential not in "".join(logged)
    assert not [each for each in caplog.records if each.levelno >= logging.WARNING]


async def test_origins_are_closed_until_listed(gateway, log, key):
    own = str(gateway.base_url)
    for origin in (SITE, "null", f"{own}0"):
        [(status, _)] = await answers(gateway, GUARDED, API_KEY, origin=origin)
        assert status == 403
    asking = {"origin": SITE, "access-control-request-method": "POST"}
    refused = await gateway.options(path_of(key), headers=asking)
    assert "access-control-allow-origin" not in refused.headers
    await assert_untouched(log, key)

    reads = [route for route in GUARDED if route.needs in ("read", "caller")]
    async with serving(log, origins=["HTTPS://Shop.example:443/"]) as opened:
        for server, origin in ((gateway, own), (opened, SITE)):
            assert 403 not in dict(await answers(server, reads, API_KEY, origin=origin))
        [(status, _)] = await answers(opened, GUARDED, API_KEY, origin=f"{SITE}.other.example")
        assert status == 403
        asking["access-control-request-headers"] = "authorization,content-type"
        allowed = await opened.options(path_of(key), headers=asking)
        expired = await opened.get(path_of(key), headers={"origin": SITE, **bearer("old")})
    assert (allowed.status_code, expired.status_code) == (200, 401)
    assert {each.headers["access-control-allow-origin"] for each in (allowed, expired)} == {SITE}


@pytest.mark.parametrize("origin", ["*", "null", "shop.example", f"{SITE}/cart", "https://*.a.b"])
def test_what_is_not_an_origin_is_refused_at_the_start(origin):
    with pytest.raises(InvalidInput, match="not an origin"):
        create_app(None, api_key=API_KEY, origins=[origin])


@pytest.mark.parametrize(
    "wrong",
    [{"api_key": "short"}, {"user": ""}, {"session": ""}, {"seconds": 0}, {"seconds": 86_401}],
)
def test_a_token_that_would_be_unsafe_or_useless_is_not_made(wrong):
    with pytest.raises(InvalidInput):
        make_token(**{"api_key": API_KEY, "app": "shop", "user": "ann"} | wrong)


async def test_the_commands_make_a_token_and_list_origins(deployment, key, tmp_path):
    settings = {"TURNLOG_API_KEY": API_KEY, "TURNLOG_ORIGINS": f"http://localhost:3000, {SITE}"}
    with Shell(tmp_path, deployment.env | settings) as shell:
        serve = shell.start("serve", "--port", 0, "--json")
        token = (await shell.run("token", "shop", "ann", "s1", "--write", "--seconds", 60)).out
        grant = read_token(API_KEY, token.strip())
        assert (grant.session, grant.scope) == (KEY.session, "write")
        assert grant.expires <= time.time() + 60
        async with Gateway((await serve.prints("}")).json["url"]) as gateway:
            headers = {"origin": SITE, **bearer(token.strip())}
            assert (await gateway.get(path_of(key), headers=headers)).status_code == 200


async def test_the_docs_program_makes_a_token_and_loads_no_web_code(tmp_path):
    [code] = snippets("access.md", "python")
    code += "import sys; assert not {'starlette', 'uvicorn'} & {*sys.modules}"
    with Shell(tmp_path) as shell:
        ran = await shell.run(
            "-c", code, program=[sys.executable], env={"TURNLOG_API_KEY": API_KEY}
        )
    grant = read_token(API_KEY, ran.out.strip())
    assert (grant.app, grant.user, grant.session, grant.scope) == ("shop", "ann", None, "write")
