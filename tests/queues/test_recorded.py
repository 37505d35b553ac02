"""podfit against the recorded decisions of a real Kueue. docs/queues.md says how they were made."""

import json
from pathlib import Path

import pytest

from tests.queues import replay
from tests.queues.random_cases import random_case

RECORDS = [json.loads(line) for line in (Path(__file__).parent / "kueue_decisions.jsonl").read_text().splitlines()]
RACES = (26, 149, 157)
"""The seeds whose last step came out otherwise. Kueue retries set-aside jobs on a timer, and its log shows that the
timer ran out between two cycles, where podfit lets the cycles settle first."""


def seed_of(record):
    return str(record["seed"])


def test_the_cases_are_those_that_were_recorded():
    assert [replay.digest(random_case(each["seed"])) for each in RECORDS] == [each["digest"] for each in RECORDS]


@pytest.mark.parametrize("record", RECORDS, ids=seed_of)
def test_jobs_that_come_one_by_one(record):
    assert replay.one_by_one(random_case(record["seed"]), record["fair"]) == record["one_by_one"]


@pytest.mark.parametrize("record", [each for each in RECORDS if each["seed"] not in RACES], ids=seed_of)
def test_jobs_that_come_at_once_to_a_dump(record):
    case = random_case(record["seed"])
    dump = replay.dumped(case, record.get("before", record["one_by_one"][-1]), record["stamps"])
    assert replay.at_once(case, record["fair"], dump) == record["at_once"]
