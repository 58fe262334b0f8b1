"""Slack's Web API on loopback, as far as our steps use it. Pages hold two items, so that every search needs several."""

import json
import time

from support.service_server import Reply, Service

TOKEN = "xoxb-1111-made-up-for-tests"
BOT = "U0BOT"
PAGE = 2

_CHANNELS = {"public_channel": ["general", "random", "news", "ops"], "private_channel": ["incident"]}
_MEMBERS = [("U01", "ada", "Ada"), ("U02", "sam1", "sam"), ("U03", "sam2", "sam"), ("U04", "g.h", "grace")]


class SlackServer(Service):
    def __init__(self):
        super().__init__()
        self.env = {"SLACK_API_URL": f"{self.url}/api", "SLACK_BOT_TOKEN": TOKEN}
        self.messages = []
        self.reactions = []
        self.keeps_metadata = True

    @property
    def texts(self):
        """What the app has posted."""
        return [message["text"] for message in self.messages if message["user"] == BOT]

    def add(self, channel, text, user="U01", **fields):
        ts = f"{int(time.time())}.{len(self.messages) + 1:04d}00"
        self.messages.append({"type": "message", "channel": channel, "user": user, "text": text, "ts": ts, **fields})
        return ts

    def answer(self, request):
        method = getattr(self, "_" + request.path.removeprefix("/api/").replace(".", "_"), None)
        found = "invalid_auth" if request.token != TOKEN else method(**request.params) if method else "unknown_method"
        return Reply({"ok": False, "error": found} if isinstance(found, str) else {"ok": True, **found})

    def _auth_test(self):
        return {"user_id": BOT, "bot_id": "B0BOT"}

    def _chat_postMessage(self, channel, text, metadata=None, **fields):
        ids = {spelling: _id(name) for names in _CHANNELS.values() for name in names for spelling in _spellings(name)}
        ids |= {member: f"D{member}" for member, *_ in _MEMBERS}
        if channel not in ids:
            return "channel_not_found"
        if metadata and self.keeps_metadata:
            fields["metadata"] = json.loads(metadata)
        return {"channel": ids[channel], "ts": self.add(ids[channel], text, BOT, **fields)}

    def _reactions_add(self, channel, timestamp, name):
        if not any((message["channel"], message["ts"]) == (channel, timestamp) for message in self.messages):
            return "message_not_found"
        if (timestamp, name) in self.reactions:
            return "already_reacted"
        self.reactions.append((timestamp, name))
        return {}

    def _conversations_list(self, types, exclude_archived, **paging):
        return _page("channels", [{"id": _id(name), "name": name} for name in _CHANNELS[types]], **paging)

    def _conversations_open(self, users):
        return {"channel": {"id": f"D{users}"}}

    def _conversations_history(self, **search):
        return self._search([message for message in self.messages[::-1] if "thread_ts" not in message], **search)

    def _conversations_replies(self, ts, **search):
        return self._search([it for it in self.messages if ts in (it["ts"], it.get("thread_ts"))], **search)

    def _search(self, messages, channel, oldest="0", include_all_metadata="0", **paging):
        found = [dict(it) for it in messages if it["channel"] == channel and float(it["ts"]) > float(oldest)]
        for message in found:
            if "metadata" in message and include_all_metadata not in ("1", "true"):
                message["metadata"] = {"event_type": message["metadata"]["event_type"]}
        return _page("messages", found, **paging)

    def _users_list(self, **paging):
        members = [{"id": it, "name": name, "profile": {"display_name": shown}} for it, name, shown in _MEMBERS]
        return _page("members", members, **paging)

    def _users_lookupByEmail(self, email):
        found = [member for member, name, _ in _MEMBERS if email == f"{name}@example.com"]
        return {"user": {"id": found[0]}} if found else "users_not_found"


def _id(name):
    return f"C{name.upper()}"


def _spellings(name):
    return name, f"#{name}", _id(name)


def _page(key, items, limit, cursor="0"):
    end = int(cursor) + PAGE
    return {key: items[int(cursor) : end], "response_metadata": {"next_cursor": str(end) if end < len(items) else ""}}
