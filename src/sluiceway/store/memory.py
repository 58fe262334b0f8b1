"""Notes that outlive the runs that wrote them, found by the database's full-text search."""

import json
import re
import unicodedata

from sluiceway.kernel.digest import to_json
from sluiceway.kernel.values import Json
from sluiceway.store.database import Database

MAX_QUERY = 4000
"""How many characters of a query are searched for."""

_COMMON = re.compile(
    "a|an|and|are|as|at|be|by|did|do|does|for|from|how|i|in|is|it|of|on|or|s|should|t|that|the|this|to|was|we|were|what"
    "|when|which|why|with"
)


class Notes:
    """The notes of one `scope`. A note's `topic` weighs more in a search than its `detail`."""

    def __init__(self, db: Database, scope: str) -> None:
        self._db, self._scope = db, scope

    def add(self, origin: str, topic: str, detail: str, note: Json, *, agent: str | None = None) -> None:
        """There is only ever one note with a given `origin`."""
        sql = "INSERT INTO notes (origin, scope, agent, topic, detail, note) VALUES (?, ?, ?, ?, ?, ?)"
        row = (origin, self._scope, agent, _plain(topic), _plain(detail), to_json(note))
        self._db.execute(f"{sql} ON CONFLICT DO NOTHING", row, sync=True)

    def search(self, query: str, limit: int, *, agent: str | None = None, detail: bool = True) -> list[Json]:
        """Notes that share a word with the query: the best first, then the newest. Equal notes count as one."""
        letters = (sign if unicodedata.category(sign)[0] in "LMN" else " " for sign in _plain(query[:MAX_QUERY]))
        words = list(dict.fromkeys("".join(letters).split()))
        if not (words := [word for word in words if not _COMMON.fullmatch(word.lower())] or words):
            return []
        matches, parameter = self._db.match_notes(words, detail=detail)
        sql = (
            f"WITH matches AS MATERIALIZED ({matches}) SELECT note FROM matches JOIN notes ON notes.id = matches.id "
            f"WHERE scope = ? {'AND agent = ?' if agent else ''} "
            f"GROUP BY note ORDER BY min(rank), max(notes.id) DESC LIMIT {min(limit, 2**31):d}"
        )
        rows = self._db.query(sql, (parameter, self._scope, *filter(None, [agent])))
        return [json.loads(note) for (note,) in rows]


def _plain(text: str) -> str:
    """One spelling for each letter. Chinese and Japanese put no spaces between words, so each sign counts as one."""
    text = re.sub("(?<=[A-Za-z])[\u0300-\u036f]+", "", unicodedata.normalize("NFKD", text))
    text = unicodedata.normalize("NFC", text).replace("\0", " ")
    return re.sub("[\u3040-\u30ff\u3400-\u9fff]", r" \g<0> ", text)
