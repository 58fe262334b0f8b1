"""Keeps the values of declared secrets out of everything that is stored."""

import json
import re
from collections.abc import Iterable

MASK = "***"
_TELLING = 12  # A shorter line of a secret, such as `}`, gives nothing away.


class Masker:
    """Replaces each secret and each long line of one, as it is and as JSON spells it."""

    def __init__(self, secrets: Iterable[str] = ()) -> None:
        values = {secret.strip() for secret in secrets} - {""}
        values |= {part for value in values for line in value.splitlines() if len(part := line.strip()) >= _TELLING}
        quoted = {json.dumps(value, ensure_ascii=escaped)[1:-1] for value in values for escaped in (True, False)}
        self._spellings = sorted(values | quoted, key=len, reverse=True)
        self._pattern = re.compile("|".join(map(re.escape, self._spellings))) if values else None

    def __bool__(self) -> bool:
        return self._pattern is not None

    def __call__(self, text: str) -> str:
        return self._pattern.sub(MASK, text) if self._pattern else text

    def split(self, text: str) -> tuple[str, str]:
        """Mask part of a stream: what is safe to store now, and the end that may yet turn out to begin a secret."""
        if self._pattern is None:
            return text, ""
        unsure = range(max(0, len(text) - len(self._spellings[0]) + 1), len(text))
        cut = next((at for at in unsure if any(s.startswith(text[at:]) for s in self._spellings)), len(text))
        cut = next((found.start() for found in self._pattern.finditer(text) if found.start() < cut < found.end()), cut)
        return self(text[:cut]), text[cut:]
