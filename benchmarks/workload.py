"""The events that every contender is given: about 550 bytes of JSON, a third with a delta."""

import random

from turnlog.schema import Event, SessionKey, adk_event

SENTENCE = "the order ships on monday with two lamps and a refund for the broken vase café"
WORDS = SENTENCE.split()


def events(count, seed=0):
    choose = random.Random(seed)
    texts = [" ".join(choose.choices(WORDS, k=72)) for _ in range(50)]
    return [
        Event.message(
            "assistant",
            choose.choice(texts),
            invocation_id=f"invocation-{seed}-{n // 10}",
            state_delta={"step": n, "topic": choose.choice(WORDS)} if n % 3 == 0 else None,
        )
        for n in range(count)
    ]


def adk_events(count, seed=0):
    from google.adk.events import Event as AdkEvent

    return [AdkEvent.model_validate(adk_event(event)) for event in events(count, seed)]


def keys(count, name):
    """Sessions of as many users."""
    return [SessionKey("shop", f"user{n}", name) for n in range(count)]
