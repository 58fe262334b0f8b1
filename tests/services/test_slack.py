import html
import socket
import threading

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sluiceway.kernel.waiting import Parked
from sluiceway.steps.gates import Check
from support.service_calls import kill_after_effect, stored
from support.service_server import Reply
from support.slack_server import TOKEN

PING = {"channel": "#ops", "text": "up"}
LIMITED = Reply({"ok": False, "error": "ratelimited"}, 429, {"Retry-After": 30})


def test_a_code_flow_posts_replies_reacts_and_sends_direct_messages(project, slack):
    project.write(
        "notify.py",
        """
        from sluiceway import flow

        @flow
        async def notify(f):
            first = await f.slack.post("#ops", "one")
            await f.slack.reply(first["channel"], first["ts"], "two")
            await f.slack.react("#ops", first["ts"], ":eyes:")
            await f.slack.dm("@grace", "three")
            return first
        """,
    )
    project.flow("run", "notify.py")
    first = project.show()["value"]
    assert first == {"channel": "COPS", "ts": slack.messages[0]["ts"]}
    sent = [(message["channel"], message.get("thread_ts"), message["text"]) for message in slack.messages]
    assert sent == [("COPS", None, "one"), ("COPS", first["ts"], "two"), ("DU04", None, "three")]
    assert slack.reactions == [(first["ts"], "eyes")]


def test_helper_steps_take_earlier_outputs_and_wait_out_a_rate_limit(project, slack):
    slack.instead("chat.postMessage", LIMITED._replace(headers={"Retry-After": 1}))
    thread = {"step": "ping", "path": ["receipt", "ts"]}
    file = project.steps(
        {"id": "log", "command": "printf '<!channel> & co'"},
        {"id": "ping", "slack": {"post": {"channel": "#ops", "text": "log: {{steps.log.output}}"}}},
        {"id": "more", "slack": {"post": {"channel": "#ops", "text": "more", "opts": {"replyTo": thread}}}},
    )
    project.flow("run", file)
    assert slack.texts == ["log: &lt;!channel&gt; &amp; co", "more"]
    assert slack.messages[1]["thread_ts"] == project.show()["step"]["ping"]["output"]["receipt"]["ts"]


def test_a_runner_killed_before_the_record_finds_its_message(project, slack):
    file = project.steps(
        {"id": "ping", "slack": {"post": PING}},
        {"id": "then", "command": "printf %s {{steps.ping.output.receipt.ts}} > ts"},
    )
    kill_after_effect(project, slack, "chat.postMessage", file)
    for number in range(5):
        slack.add("COPS", f"chatter {number}")
    project.flow("resume", 1)
    assert slack.texts == ["up"]
    assert project.read("ts") == slack.messages[0]["ts"]


def test_a_killed_runner_that_may_not_read_the_channel_asks(project, slack):
    kill_after_effect(project, slack, "chat.postMessage", project.steps({"id": "ping", "slack": {"post": PING}}))
    for _ in range(2):
        slack.instead("history", Reply({"ok": False, "error": "missing_scope", "needed": "channels:history"}))
    project.flow("resume", 1, code=3)
    assert "channels:history" in "".join(vars(project.flow("logs", 1, "ping"))[name] for name in ("stdout", "stderr"))
    project.flow("answer", 1, "no")
    project.flow("resume", 1)
    assert slack.texts == ["up"]


def test_a_message_edited_after_a_kill_is_not_sent_unasked(project, slack):
    kill_after_effect(project, slack, "chat.postMessage", project.steps({"id": "ping", "slack": {"post": PING}}))
    project.steps({"id": "ping", "slack": {"post": PING | {"text": "up again"}}})
    project.flow("resume", 1, code=3)
    assert slack.texts == ["up"]


def test_a_question_is_sent_to_slack_once_with_the_command_that_answers_it(project, slack):
    project.write(
        "ship.py",
        """
        from sluiceway import flow

        @flow
        async def ship(f):
            return await f.human("Ship <!here>?", to="slack:#ops", name="ship")
        """,
    )
    kill_after_effect(project, slack, "chat.postMessage", "ship.py")
    for _ in range(2):
        project.flow("resume", 1, code=3)
    (text,) = slack.texts
    assert text.startswith("Ship &lt;!here&gt;?")
    project.run("sh", "-c", next(line for line in text.splitlines() if line.endswith(" yes")))
    project.flow("resume", 1)
    assert project.show()["value"] is True
    assert len(slack.texts) == 1


def test_a_question_stands_when_slack_refuses_it(project, slack):
    file = project.steps({"id": "ask", "type": "human", "question": "Go?", "to": "slack:#nowhere"})
    assert "channel_not_found" in project.flow("run", file, code=3).stderr
    assert [question["text"] for question in project.show()["questions"]] == ["Go?"]


def test_the_token_is_neither_stored_nor_printed(project, slack):
    slack.instead("chat.postMessage", Reply(f"<html>{'x' * 75}{TOKEN}</html>", 403))
    done = project.flow("run", project.steps({"id": "ping", "slack": {"post": PING}}), code=1)
    assert "HTTP 403" in done.stderr
    assert TOKEN[:12].encode() not in stored(project) + (done.stdout + done.stderr).encode()


@settings(max_examples=25)
@given(
    st.lists(st.sampled_from(["<!channel>", "<@U01>", "&lt;", "&", ">", "é\n", '"', "+%20"]), min_size=1).map("".join)
)
def test_text_stays_text(slack, caller, text):
    caller.value("slack", "post", channel="#ops", text=text)
    assert "<" not in slack.texts[-1]
    assert html.unescape(slack.texts[-1]) == text
    assert not slack.messages[-1].keys() & {"link_names", "parse"}


def test_raw_text_may_mention(slack, caller):
    caller.value("slack", "post", channel="#ops", text="<!here>", raw=True)
    assert slack.texts == ["<!here>"]


def test_a_rate_limit_is_waited_out_for_as_long_as_slack_says(slack, caller):
    for _ in range(3):
        slack.instead("chat.postMessage", LIMITED)
    caller.value("slack", "post", **PING)
    assert (slack.texts, caller.waited) == (["up"], 90)


def test_a_step_that_is_limited_again_and_again_backs_off(slack, caller):
    for _ in range(10):
        slack.instead("chat.postMessage", LIMITED)
    caller.value("slack", "post", **PING)
    assert caller.waited >= 307


LOST = [None, Reply("Bad Gateway", 502), Reply({"ok": False, "error": "fatal_error"})]


@pytest.mark.parametrize("reply", LOST)
@pytest.mark.parametrize("took_effect", [True, False])
@pytest.mark.parametrize("verb", ["post", "reply", "dm"])
def test_an_unclear_answer_ends_in_one_message(slack, caller, verb, took_effect, reply):
    args = {
        "post": {"channel": "#incident"},
        "reply": {"channel": "COPS", "threadTs": slack.add("COPS", "hello")},
        "dm": {"user": "ada@example.com"},
    }[verb]
    caller.value("slack", verb, text="up", **args)  # The same words from another step are not taken for this one's.
    slack.after("postMessage", lambda: reply) if took_effect else slack.instead("postMessage", reply)
    slack.instead("conversations.history", LIMITED)
    receipt = caller.value("slack", verb, text="up", **args)
    assert slack.texts == ["up", "up"]
    assert receipt == {key: slack.messages[-1][key] for key in ("channel", "ts")}


def test_a_request_that_lands_late_is_not_sent_again(slack, caller):
    slack.instead("postMessage", None)
    slack.after("history", lambda: slack.answer(slack.requests[0]) and Reply({"ok": True, "messages": []}))
    caller.value("slack", "post", **PING)
    assert slack.texts == ["up"]


def test_a_timeout_ends_in_one_message(slack, caller):
    over = threading.Event()
    slack.after("postMessage", lambda: over.wait(60) and None)
    outcome = caller.outcome("slack", "post", PING, timeout=2)
    over.set()
    assert (outcome.status, slack.texts) == ("succeeded", ["up"])


def test_a_message_that_lost_its_metadata_is_not_taken_for_unsent(slack, caller):
    slack.keeps_metadata = False
    slack.after("postMessage", lambda: None)
    with pytest.raises(Parked):
        caller.outcome("slack", "post", PING)
    assert slack.texts == ["up"]


def test_gates_judge_a_found_message_and_never_cause_another(slack, caller):
    slack.after("postMessage", lambda: None)
    never = Check("custom", "never", lambda attempt, value: (False, "no"))
    assert caller.outcome("slack", "post", PING, id="ping", gates=[never], attempts=3).status == "failed"
    assert caller.outcome("slack", "post", PING, id="ping").ok
    assert slack.texts == ["up"]


def test_a_reaction_is_safe_to_repeat(slack, caller):
    slack.after("reactions.add", lambda: None)
    caller.value("slack", "react", channel="COPS", messageTs=slack.add("COPS", "hello"), emoji="eyes")
    assert len(slack.reactions) == 1


def test_refusals_name_the_fix(project, slack, caller):
    assert "invite the app" in caller.failure("slack", "post", channel="#nowhere", text="up")
    assert "2 members (U02, U03) called @sam" in caller.failure("slack", "dm", user="@sam", text="hi")
    assert "no member called @zed" in caller.failure("slack", "dm", user="zed", text="hi")
    assert "40,000" in caller.failure("slack", "post", channel="#ops", text="x" * 40_001)
    assert "escaped" in caller.failure("slack", "post", channel="#ops", text="<" * 10_001)
    project.env["SLACK_BOT_TOKEN"] = "xoxb-revoked"
    assert "Set SLACK_BOT_TOKEN" in caller.failure("slack", "post", **PING)
    assert slack.texts == []


def test_slack_being_down_fails_the_step_without_a_question(project, slack, caller):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        project.env["SLACK_API_URL"] = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        assert "cannot reach Slack" in caller.outcome("slack", "post", PING, id="ping").record.message
    project.env |= slack.env
    assert caller.outcome("slack", "post", PING, id="ping").ok
    assert [request.path for request in slack.requests] == ["/api/chat.postMessage"]
