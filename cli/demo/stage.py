"""Both sides of a scene: the user who submits runs, and the agents that a worker gives them to."""

from ...producers.runner import AgentDriver
from ...schema import Run, SessionKey
from ...sessions import Log, Session
from .script import HOST, SCENES, Scene


class Cast:
    """Drives each scene's session, named `<topic>-…`, with that scene's agent."""

    def __init__(self) -> None:
        self._drivers = {(each.user, each.topic): AgentDriver(each.agent) for each in SCENES}
        self._host = AgentDriver(HOST)

    async def drive(self, log: Log, session: Session, run: Run) -> None:
        key = session.key
        topic, _, _ = key.session.partition("-")
        await self._drivers.get((key.user, topic), self._host).drive(log, session, run)


async def play(log: Log, key: SessionKey, scene: Scene) -> None:
    """Create the session, and say each message once the one before it is answered."""
    await log.create(key, state=scene.state)
    for number, message in enumerate(scene.messages, 1):
        run = await log.submit(key, message, run_id=f"turn-{number}")
        await log.wait(key, run.id)
