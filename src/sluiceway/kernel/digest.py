"""Short content hashes, led by a tag so that different kinds of thing never collide."""

import json
from _blake2 import blake2b  # What hashlib would give, without the cost of loading OpenSSL.

# `json.dumps` builds one of these on every call, which takes as long as encoding a record does.
_encode = json.encoder.c_make_encoder(  # type: ignore[attr-defined]
    None, json.JSONEncoder().default, json.encoder.encode_basestring_ascii, None, ":", ",", False, False, True
)
_BLANK = blake2b(digest_size=12)


def to_json(value: object) -> str:
    """Compact JSON, all in ASCII."""
    return "".join(_encode(value, 0))


def digest(tag: str, *parts: object) -> str:
    """Hash JSON-ready parts. The order of a dict's keys counts."""
    hasher = _BLANK.copy()
    hasher.update(to_json((tag, parts)).encode())
    return hasher.hexdigest()
