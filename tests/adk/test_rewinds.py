"""Rewinds and forks, as google-adk's runner meets them."""

import pytest

from support.adk import IDS, agent, runner_of, turn
from turnlog.schema import SessionKey

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")

KEY = SessionKey(*IDS.values())


@pytest.fixture
async def runner(service):
    """A runner that has had two turns, of which the second changed the plan."""
    await service.create_session(**IDS, state={"plan": "free"})
    runner = runner_of(agent(["One"], ["Two"], ["Three"]), service)
    await turn(runner, "First")
    await turn(runner, "Second", state_delta={"plan": "pro", "seats": 5})
    return runner


async def assert_second_turn_is_undone(runner):
    assert (await runner.session_service.get_session(**IDS)).state == {"plan": "free"}
    await turn(runner, "Third")
    contents = runner.agent.model.requests[-1]
    assert ("First" in str(contents), "Second" in str(contents)) == (True, False)


async def test_google_adk_understands_a_rewind_of_the_log(runner, log):
    await log.rewind(KEY, to=2)
    await assert_second_turn_is_undone(runner)


async def test_google_adks_own_rewind_restores_the_first_state(runner, log):
    last = (await log.get(KEY)).events[-1].invocation_id
    await runner.rewind_async(
        user_id=KEY.user, session_id=KEY.session, rewind_before_invocation_id=last
    )
    await assert_second_turn_is_undone(runner)


async def test_google_adk_goes_on_from_a_fork(runner, log):
    await log.fork(KEY, "start", at=2)
    await log.delete(KEY)
    await log.fork(SessionKey(KEY.app, KEY.user, "start"), KEY.session)
    await assert_second_turn_is_undone(runner)
