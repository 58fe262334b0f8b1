"""Threads share commits, and none goes on before its own record is as safe as it asked."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from sluiceway.kernel.errors import StoreError
from sluiceway.kernel.journal import Writer


class SlowJournal:
    def __init__(self):
        self.written, self.synced, self.commits, self.full = [], [], 0, False

    def append(self, records, *, sync):
        time.sleep(0.001)
        if self.full:
            raise StoreError("the disk is full")
        self.commits += 1
        self.written += records
        self.synced = [*self.written] if sync else self.synced


def test_each_record_is_written_once_in_order_and_in_time():
    writer, order, queued = Writer(journal := SlowJournal()), threading.Lock(), []

    def record(number):
        with order:
            queued.append(number)
            writer.queue(number)
        writer.flush(sync=number % 3 == 0, wait=number % 3 < 2)
        return number in (journal.synced, journal.written, queued)[number % 3]

    with ThreadPoolExecutor(16) as threads:
        assert all(threads.map(record, range(600)))
    assert journal.written == queued
    assert journal.commits < 600


def test_nothing_is_written_after_a_write_has_failed():
    writer = Writer(journal := SlowJournal())
    for journal.full in (True, False):
        writer.queue("record")
        with pytest.raises(StoreError, match="full"):
            writer.flush(sync=True)
    assert journal.written == []
