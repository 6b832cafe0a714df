"""A short `make chaos`, and the proof that it fails once a safeguard is taken out."""

import pytest

from chaos import faults
from chaos.checker import Checker
from chaos.crew import SMALL
from chaos.stage import PATIENCE, Plan, run_stage

pytestmark = pytest.mark.timeout(400)


def check(folder, bus, history="sqlite", crew=SMALL, **options):
    plan = Plan(bus, history, seed=1, rate=500, long_rounds=0, crew=crew, **options)
    # Other tests share the machine, so only `make chaos` holds recovery to its ten seconds.
    return Checker(run_stage(plan, folder), recovery_seconds=PATIENCE)


def rules_broken(checker):
    return {violation.rule for violation in checker.violations()}


@pytest.mark.parametrize(("bus", "history"), [("fsync", "sqlite"), ("forgetful", "postgres")])
def test_every_promise_holds_under_faults(tmp_path, bus, history):
    restart = faults.WHOLE if bus == "fsync" else faults.ZOMBIE
    checker = check(tmp_path, bus, history, faults=8, on_redis=[restart, faults.CUT])
    assert checker.violations() == []
    counts = checker.counts()
    assert counts["faults"] == 8
    assert min(counts[each] for each in ("acknowledged events", "chunks viewed", "runs")) > 0


@pytest.mark.parametrize(("bus", "restart"), [("fsync", faults.WHOLE), ("forgetful", faults.EMPTY)])
def test_eight_writers_lose_nothing_as_consumers_and_redis_are_killed(
    tmp_path, monkeypatch, bus, restart
):
    kills = [each for each in faults.ON_PROCESSES if each.name == "SIGKILL session"]
    monkeypatch.setattr(faults, "ON_PROCESSES", kills)
    crew = SMALL | {"writer": 8}
    checker = check(tmp_path, bus, crew=crew, faults=4, overlap=2, on_redis=[restart])
    assert checker.violations() == []
    assert checker.counts()["faults"] == 4
    assert checker.counts()["acknowledged events"] > 0


def test_without_fencing_a_stale_commit_is_seen_to_destroy_events(tmp_path):
    only = {"faults": 1, "on_redis": [faults.ZOMBIE], "overlap": 1, "patience": 10}
    checker = check(tmp_path, "forgetful", without=["fencing", "backstops"], **only)
    assert rules_broken(checker) & {"lost", "twice"}


def test_without_deduplication_a_resend_is_seen_to_be_stored_twice(tmp_path):
    only = {"faults": 1, "on_redis": [faults.CUT], "overlap": 1}
    checker = check(tmp_path, "fsync", without=["last-reply", "fingerprints"], **only)
    assert "twice" in rules_broken(checker)
