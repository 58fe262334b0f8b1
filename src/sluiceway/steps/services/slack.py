"""Slack, through slack-sdk. Each message carries its call's key as metadata, by which it is found after a crash."""

import html
import json
import re
import ssl
from collections.abc import Iterator
from functools import cache, partial
from http.client import HTTPException
from typing import Any
from urllib.error import URLError

from slack_sdk import WebClient
from slack_sdk.errors import SlackApiError

from sluiceway.kernel.errors import StepError
from sluiceway.kernel.step import NOT_DONE, UNKNOWN
from sluiceway.kernel.values import Json
from sluiceway.steps.services import needs
from sluiceway.steps.services.call import REQUEST_TIMEOUT, Call, limited, refused, unanswered, unreached
from sluiceway.steps.services.verbs import MAX_MESSAGE, Dm, Post, React, Reply

EVENT = "sluiceway_step_posted"

_tls = cache(ssl.create_default_context)  # Loading the certificates takes longer than many a request.
_MAY_HAVE_WORKED = ("fatal_error", "internal_error", "service_unavailable")
_BAD_TOKEN = ("account_inactive", "invalid_auth", "not_authed", "token_expired", "token_revoked")
_ADVICE = {
    **dict.fromkeys(_BAD_TOKEN, "Set SLACK_BOT_TOKEN to a valid bot token."),
    "channel_not_found": "Check the channel's name, and invite the app to it if it is private.",
    "invalid_name": "Give the name of an emoji that the workspace has, such as `thumbsup`.",
    "is_archived": "Unarchive the channel, or use another.",
    "message_not_found": "Give the `channel` and `ts` of one message.",
    "not_in_channel": "Invite the app to the channel.",
}


def perform(call: Call) -> Json:
    args = call.args
    if isinstance(args, React):
        channel = _channel_id(call, args.channel)
        emoji = args.emoji.strip().strip(":")
        _api(call, "reactions.add", channel=channel, timestamp=args.message_ts, name=emoji)
        return {"channel": channel, "ts": args.message_ts, "emoji": emoji}
    assert isinstance(args, Post | Reply | Dm)
    # Mentions and labelled links are all spelt with `<`. Plain @names stay text unless `link_names` is sent.
    text = call.attempt.run.mask(args.text)
    text = text if args.raw else html.escape(text, quote=False)
    if len(text) > MAX_MESSAGE:
        raise refused(
            f"with `&`, `<` and `>` escaped, the text is over Slack's {MAX_MESSAGE:,} characters. Shorten it."
        )
    channel = _user_id(call, args.user) if isinstance(args, Dm) else args.channel.strip()
    call.sending()
    posted = _api(
        call,
        "chat.postMessage",
        channel=channel,
        text=text,
        thread_ts=_thread(args),
        metadata=json.dumps({"event_type": EVENT, "event_payload": {"key": call.key}}),
    )
    return call.confirm({"channel": posted["channel"], "ts": posted["ts"]})


def find(call: Call, since: float) -> Json:
    args = call.args
    assert isinstance(args, Post | Reply | Dm)
    if isinstance(args, Dm):
        channel = _api(call, "conversations.open", users=_user_id(call, args.user))["channel"]["id"]
    else:
        channel = _channel_id(call, args.channel)
    method = "conversations.replies" if _thread(args) else "conversations.history"
    search = {"channel": channel, "ts": _thread(args), "oldest": f"{since:.6f}", "include_all_metadata": True}
    unmarked = set()
    for message in _pages(call, method, "messages", **search):
        metadata = message.get("metadata", {})
        if metadata.get("event_type") == EVENT and metadata.get("event_payload", {}).get("key") == call.key:
            return {"channel": channel, "ts": message["ts"]}
        if "event_payload" not in metadata and message["ts"] != _thread(args):
            unmarked.add(message.get("user"))
    # Slack may drop metadata and still post, so any message of the app's without it could be the one.
    return UNKNOWN if unmarked and _api(call, "auth.test")["user_id"] in unmarked else NOT_DONE


def _thread(args: Post | Reply | Dm) -> str | None:
    return args.thread_ts if isinstance(args, Reply) else args.opts.reply_to if isinstance(args, Post) else None


def _channel_id(call: Call, channel: str) -> str:
    """Only chat.postMessage takes a channel's name."""
    channel = channel.strip()
    if re.fullmatch(r"[CDG][A-Z0-9]+", channel):
        return channel
    for kind in ("public_channel", "private_channel"):  # Each kind needs a scope of its own.
        for found in _pages(call, "conversations.list", "channels", types=kind, exclude_archived=True):
            if found["name"] == channel.removeprefix("#").lower():
                return str(found["id"])
    raise refused(f"Slack has no channel {channel}. {_ADVICE['channel_not_found']}")


def _user_id(call: Call, user: str) -> str:
    user = user.strip().removeprefix("@")
    if re.fullmatch(r"[UW][A-Z0-9]+", user):
        return user
    if "@" in user:
        return str(_api(call, "users.lookupByEmail", email=user)["user"]["id"])
    found = [
        member["id"]
        for member in _pages(call, "users.list", "members")
        if not member.get("deleted")
        and user.lower() in (member["name"].lower(), member.get("profile", {}).get("display_name", "").lower())
    ]
    if len(found) != 1:
        who = f"{len(found)} members ({', '.join(found)})" if found else "no member"
        raise refused(f"Slack has {who} called @{user}. Give a member id or an email address.")
    return str(found[0])


def _pages(call: Call, method: str, items: str, **params: Any) -> Iterator[dict[str, Any]]:
    cursor = None
    while True:
        page = call.patiently(partial(_api, call, method, limit=200, cursor=cursor, **params))
        yield from page[items]
        if not (cursor := page.get("response_metadata", {}).get("next_cursor")):
            return


def _api(call: Call, method: str, **params: Any) -> Any:
    client = WebClient(
        needs.token(call.site, "slack"),
        needs.base_url(call.site, "slack"),
        timeout=call.attempt.step.timeout or REQUEST_TIMEOUT,  # type: ignore[arg-type]
        ssl=_tls(),
        retry_handlers=[],  # The default sends a request again when its connection is lost, which can post twice.
    )
    try:
        return client.api_call(method, params={name: it for name, it in params.items() if it is not None}).data
    except SlackApiError as error:
        answer = error.response.data if isinstance(error.response.data, dict) else {}
        if answer.get("error") == "already_reacted":
            return answer
        raise _explain(method, error.response.status_code, error.response.headers, answer) from None
    except URLError as error:  # urllib wraps only what goes wrong before the whole request is out.
        raise unreached("Slack", error.reason) from None
    except (OSError, HTTPException) as error:
        raise unanswered("Slack", error) from None


def _explain(method: str, status: int, headers: dict[str, str], answer: dict[str, Any]) -> StepError:
    code = str(answer.get("error", ""))
    if garbled := not re.fullmatch(r"\w+", code):  # The SDK then quotes part of the page, too little to be masked.
        code = f"HTTP {status}, which is not from Slack's API"
    if status == 429 or code in ("ratelimited", "rate_limited"):
        return limited("Slack", headers.get("retry-after"))
    if status >= 500 or code in _MAY_HAVE_WORKED or (status == 200 and garbled):
        return unanswered("Slack", f"{method}: {code}")
    advice = _ADVICE.get(code, "")
    if code == "missing_scope":
        advice = f"Give the app the scope {answer.get('needed')}, and install it again."
    return refused(f"Slack refused {method}: {code}. {advice}".strip())
