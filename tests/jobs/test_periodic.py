"""Periodic jobs: none holds up another, and all stop in good order."""

import asyncio
import threading

from alphaledger.errors import Unavailable
from alphaledger.jobs import periodic
from alphaledger.jobs.periodic import Job


def run_until(done, jobs, stopping=None):
    async def run():
        async with periodic.running(jobs, stopping or threading.Event()), asyncio.timeout(30):
            while not done():
                await asyncio.sleep(0.001)

    asyncio.run(run())


def test_long_jobs_hold_up_no_other_and_are_waited_for_before_they_finish():
    stopping, quick, ends = threading.Event(), [], []

    def long():
        stopping.wait(60)
        ends.append("step")

    slow = [Job("long", lambda: stopping.wait(60), 0) for _ in range(40)]
    slow.append(Job("long", long, 0, finish=lambda: ends.append("finish")))
    run_until(lambda: len(quick) >= 3, [*slow, Job("quick", lambda: quick.append(1), 0)], stopping)
    assert ends == ["step", "finish"]


def test_a_job_with_work_left_runs_again_without_waiting_for_its_interval():
    left = [False, False, True, True]

    async def step():
        return left.pop()

    run_until(lambda: len(left) == 1, [Job("busy", step, 3600, busy_seconds=0)])
    assert left == [False]


def test_a_job_outlives_its_failures_and_each_outage_is_logged_once(monkeypatch, caplog):
    monkeypatch.setattr(periodic, "SECONDS_AFTER_FAILURE", 0)
    outcomes = [Unavailable("down"), Unavailable("down"), None, Unavailable("down again"), KeyError(), None]

    def step():
        if outcomes and (error := outcomes.pop(0)):
            raise error

    run_until(lambda: not outcomes, [Job("sweeping", step, 0)])
    assert caplog.messages == [
        "sweeping is postponed: down",
        "sweeping is postponed: down again",
        "sweeping failed",
    ]


def test_a_job_that_fails_to_finish_does_not_cut_short_the_others(caplog):
    finished = []

    async def finish_slowly():
        await asyncio.sleep(0.05)
        finished.append(True)

    jobs = [Job("broken", list, 1, finish=lambda: 1 / 0), Job("sound", list, 1, finish=finish_slowly)]
    run_until(lambda: True, jobs)
    assert (finished, caplog.messages) == ([True], ["broken failed to finish"])
