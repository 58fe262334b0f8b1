"""The rules by which schedules fire, on a real store, with a clock that the test sets and no timer process."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import datetime
from itertools import pairwise
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sluiceway.control import firing, schedules
from sluiceway.control.cron import Cron, read_cron
from sluiceway.control.local import Local
from sluiceway.control.runner import Launch, Runner
from sluiceway.forms.load import load, read_source
from sluiceway.kernel.clock import SkippingClock
from sluiceway.kernel.errors import Refusal
from sluiceway.store.runs import open_store

HOUR = 3600


def at(text):
    return datetime.fromisoformat(text).timestamp()


class Timetable:
    def __init__(self, project, store):
        self.store, self.project, self.clock = store, project, SkippingClock(at("2027-01-04T00:00:30Z"))
        self.runner = Runner(store, project.env, self.clock)
        self.file = project.dir / project.steps({"id": "a", "command": "true"})

    def add(self, cron, zone="UTC", missed="once"):
        launch = Launch(load(read_source(self.file)), {}, self.project.dir)
        firing.add(self.runner, launch, read_cron(cron, zone, {}), missed)

    def fire(self, moment):
        self.clock.time = moment
        return firing.fire(self.runner, 1)

    def finish(self):
        for run in self.store.select("phase = 'working'"):
            with self.runner.hold(run.id) as held:
                self.runner.drive(held)

    @property
    def schedule(self):
        return schedules.get(self.store, 1)

    @property
    def starts(self):
        return [run.created for run in reversed(self.store.select())]


@pytest.fixture
def table(project, store, monkeypatch):
    monkeypatch.setattr(Local, "_launch", lambda _: None)
    return Timetable(project, store)


@pytest.mark.parametrize(
    ("zone", "cron", "begin", "expected"),
    [
        ("Europe/London", "30 1 * * *", "2027-03-27", ["27 01:30 GMT", "28 02:00 BST", "29 01:30 BST"]),
        ("Europe/London", "30 1 * * *", "2027-10-30", ["30 01:30 BST", "31 01:30 BST", "01 01:30 GMT"]),
        ("America/New_York", "30 2 * * *", "2027-03-13", ["13 02:30 EST", "14 03:00 EDT", "15 02:30 EDT"]),
        ("America/New_York", "30 1 * * *", "2027-11-06", ["06 01:30 EDT", "07 01:30 EDT", "08 01:30 EST"]),
    ],
)
def test_a_daily_schedule_runs_once_on_each_daylight_saving_day(table, zone, cron, begin, expected):
    table.clock.time = start = datetime.fromisoformat(begin).replace(tzinfo=ZoneInfo(zone)).timestamp()
    table.add(cron, zone)
    for moment in range(int(start), int(start) + 60 * HOUR, 600):
        table.fire(moment)
        table.finish()
    assert [datetime.fromtimestamp(it, ZoneInfo(zone)).strftime("%d %H:%M %Z") for it in table.starts] == expected


def test_a_slot_that_fires_late_in_the_repeated_hour_does_not_fire_again(table):
    table.clock.time = at("2027-11-07T00:00-04:00")
    table.add("30 1 * * *", "America/New_York")
    assert table.fire(at("2027-11-07T01:10-05:00")) == at("2027-11-08T01:30-05:00")
    assert len(table.starts) == 1


@given(
    st.sampled_from(["Europe/London", "America/New_York", "America/Santiago", "Africa/Cairo", "Asia/Kolkata"]),
    st.sampled_from(["2027-03-13", "2027-03-27", "2027-04-03", "2027-09-04", "2027-10-30", "2027-11-06"]),
    st.integers(0, 23),
    st.integers(0, 59),
)
def test_slots_keep_their_spacing_round_any_change_of_the_clocks(zone, day, hour, minute):
    def gaps(expression, count):
        slots = [at(f"{day}T00:00Z")]
        while len(slots) <= count:
            slots.append(Cron(expression, zone).after(slots[-1]))
        return {later - earlier for earlier, later in pairwise(slots[1:])}

    assert all(23 * HOUR <= gap <= 25 * HOUR for gap in gaps(f"{minute} {hour} * * *", 4))
    assert gaps(f"{minute} * * * *", 48) == {HOUR}


def test_no_run_starts_while_the_last_is_not_over(table):
    table.add("@hourly")
    second = table.fire(table.schedule.due)
    third = table.fire(second)
    assert len(table.starts) == 1
    assert table.schedule.note == "no run at Mon 2027-01-04 02:00 UTC: run 1 was not over. See `flow show 1`."
    table.finish()
    table.fire(third - 1)
    assert len(table.starts) == 1
    table.fire(third)
    assert (table.schedule.run, table.schedule.note) == (2, "")


@pytest.mark.parametrize(("missed", "minute", "runs"), [("once", 40, 1), ("skip", 40, 0), ("skip", 4, 1)])
def test_missed_slots_make_one_run_or_none(table, missed, minute, runs):
    table.add("@hourly", missed=missed)
    for _ in range(2):
        assert table.fire(at(f"2027-01-09T12:{minute:02}Z")) == at("2027-01-09T13:00Z")
        table.finish()
    assert len(table.starts) == runs


def test_slots_that_pass_in_a_pause_are_not_made_up_for(table):
    table.add("@hourly")
    schedules.pause(table.store, 1)
    later = at("2027-01-09T12:30Z")
    assert table.fire(later) is None
    schedules.resume(table.store, 1, later)
    assert (table.fire(later), table.starts) == (at("2027-01-09T13:00Z"), [])


@pytest.mark.parametrize("point", [(Local, "start"), (schedules, "move_on")])
def test_a_slot_has_one_run_whenever_its_firing_dies(table, monkeypatch, point):
    table.add("@hourly")
    slot = table.schedule.due
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(*point, lambda *_: 1 / 0)
        table.fire(slot)
    assert table.fire(slot + 1) == slot + HOUR
    assert (table.starts, table.schedule.run) == ([slot], 1)
    assert list((table.store.home / "private" / "surroundings").iterdir())


def test_a_slot_has_one_run_however_many_fire_it(table):
    def fire(_):
        with closing(open_store(table.store.home)) as store:
            return firing.fire(table.runner._replace(store=store), 1)

    table.add("@hourly")
    table.clock.time = slot = table.schedule.due
    with ThreadPoolExecutor(6) as threads:
        assert set(threads.map(fire, range(6))) == {slot + HOUR}
    assert (table.starts, table.schedule.run) == ([slot], 1)


def test_a_broken_file_is_noted_and_its_fix_is_taken_up(table):
    table.add("@hourly")
    table.file.write_text("{")
    following = table.fire(table.schedule.due)
    assert "flow.json:" in table.schedule.note and not table.starts
    table.project.steps({"id": "mended", "command": "true"})
    table.fire(following)
    assert "mended" in table.store.history(1).began.source


@pytest.mark.parametrize(
    ("cron", "zone", "said"),
    [
        ("0 9 * *", "UTC", "five"),
        ("0 30 1 * * *", "UTC", "five"),
        ("61 * * * *", "UTC", "bad minute"),
        ("0 0 30 2 *", "UTC", "bad day-of-month"),
        ("0 0 */31 2 MON#5", "UTC", "no such day"),
        ("@reboot", "UTC", "five"),
        ("@daily", "Europe/Pariss", "`Europe/Paris`"),
        ("@daily", "new york", "`America/New_York`"),
        ("@daily", "UTC+2", "no time zone. Give"),
        ("@daily", "../../etc/passwd", "no time zone"),
    ],
)
def test_bad_times_are_refused(cron, zone, said):
    with pytest.raises(Refusal) as refusal:
        read_cron(cron, zone, {})
    assert said in str(refusal.value)


@pytest.mark.parametrize("written", ["Asia/Tokyo", ":Asia/Tokyo", "asia/tokyo", ":/opt/zoneinfo/Asia/Tokyo"])
def test_the_zone_is_by_default_that_of_the_machine(written):
    assert read_cron(" 0  9 * *\tmon ", None, {"TZ": written}) == Cron("0 9 * * mon", "Asia/Tokyo")
