"""Short content hashes, led by a tag so that different kinds of thing never collide."""

from __future__ import annotations

import json
from hashlib import blake2b

to_json = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


def digest(tag: str, *parts: object) -> str:
    """Hash JSON-ready parts. The order of a dict's keys counts."""
    return blake2b(to_json((tag, parts)).encode(), digest_size=12).hexdigest()
