from contextlib import closing

import pytest

from sluiceway.store.runs import open_store
from support.crashing import KILLED, crash

NOTE = {"question": "Tabs?", "chosen": "no", "reasoning": ""}


@pytest.mark.parametrize("moment", ["before", "after"])
@pytest.mark.parametrize("record", ["Started", "Noted", "Finished"])
def test_a_kill_at_any_record_of_a_post_ends_in_one_message(project, slack, moment, record):
    file = project.steps({"id": "ping", "slack": {"post": {"channel": "#ops", "text": "up"}}})
    assert crash(project, moment, f"{record}:ping", "run", file).returncode == KILLED
    project.flow("resume", 1)
    assert slack.texts == ["up"]


def test_a_kill_after_a_note_is_stored_leaves_one_note(project):
    file = project.steps({"id": "note", "memory": {"learn": NOTE}})
    assert crash(project, "before", "Finished:note", "run", file).returncode == KILLED
    project.flow("resume", 1)
    with closing(open_store(project.home)) as store:
        assert store.db.query("SELECT count(*) FROM notes") == [(1,)]


@pytest.mark.parametrize("can_read", [True, False])
def test_resuming_a_code_flow_that_failed_on_a_lost_answer_does_not_post_again(project, slack, can_read):
    project.write(
        "ping.py",
        """
        from sluiceway import flow

        @flow
        async def ping(f):
            await f.slack.post("#ops", "up", transport_retries=0)
        """,
    )
    slack.keeps_metadata = can_read
    slack.after("chat.postMessage", lambda: None)
    project.flow("run", "ping.py", code=1)
    project.flow("resume", 1, code=0 if can_read else 3)
    assert slack.texts == ["up"]
