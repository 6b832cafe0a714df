import gc
from contextlib import suppress

import pytest

from turnlog.schema import InvalidInput, decode_event
from turnlog.schema.collector import collector_paused

LARGE = b'{"author":"a","actions":{"state_delta":{"rows":[%b[]]}}}' % (b"[]," * 100_000)


@pytest.mark.parametrize("data", [LARGE, LARGE[:-1]], ids=["whole", "cut short"])
@pytest.mark.parametrize("was_on", [True, False])
def test_a_large_decoding_leaves_the_collector_as_it_found_it(data, was_on):
    (gc.enable if was_on else gc.disable)()
    try:
        with suppress(InvalidInput):
            decode_event(data)
        assert gc.isenabled() == was_on
    finally:
        gc.enable()


def test_pauses_that_overlap_as_two_threads_would_leave_the_collector_on():
    first, second = collector_paused(), collector_paused()
    first.__enter__()
    second.__enter__()
    assert not gc.isenabled()
    first.__exit__(None, None, None)
    second.__exit__(None, None, None)
    assert gc.isenabled()
