"""The events that every contender is given: about 550 bytes of JSON, a third with a delta."""

import random

from turnlog.schema import Event, SessionKey, adk_event, decode_event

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


def from_adk(part, **fields):
    content = {"role": "model", "parts": [part]}
    return decode_event({"author": "guide", "invocationId": "i", "content": content, **fields})


def tool_calls(count):
    usage = {"promptTokenCount": 9, "promptTokensDetails": [{"modality": "TEXT", "tokenCount": 9}]}
    calls = ({"id": f"c{n}", "name": "weather", "args": {"city": "Oslo"}} for n in range(count))
    return [from_adk({"functionCall": call}, usageMetadata=usage) for call in calls]


def adk_events(count, seed=0):
    return for_adk(events(count, seed))


def for_adk(given):
    from google.adk.events import Event as AdkEvent

    return [AdkEvent.model_validate(adk_event(event)) for event in given]


def keys(count, name):
    """Sessions of as many users."""
    return [SessionKey("shop", f"user{n}", name) for n in range(count)]
