"""The tests that every kind of history and bus must pass in `make test`."""

from fnmatch import fnmatch

CONTRACT = {
    "tests/sessions/test_reading.py": ["test_lists_page_*"],
}


def in_contract(test):
    file, _, name = test.nodeid.partition("::")
    return any(fnmatch(name, pattern) for pattern in CONTRACT.get(file, ()))
