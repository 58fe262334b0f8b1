"""What Postgres needs beyond the tables that every store has. All of it lives in the schema `sluiceway`."""

LOCKS = 0x736C6377
"""The class of our advisory locks. A run's lease has the run's id, and these have numbers that no run has."""
TURN, BLOBS, SETUP = 0, -1, -2

TYPES = {"serial": "BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY", "key": "BIGINT PRIMARY KEY"}


def _trigger(name: str, when: str, body: str) -> tuple[str, str]:
    return (
        f"CREATE FUNCTION {name}() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN {body}; RETURN NEW; END'",
        f"CREATE TRIGGER {name} BEFORE {when} EXECUTE FUNCTION {name}()",
    )


def _words(column: str, weight: str) -> str:
    text = f"regexp_replace(left({column}, 100000), '[[:punct:]]', ' ', 'g')"  # Or a path would count as one word.
    return f"setweight(to_tsvector('stemmed', {text}), '{weight}')"


OWN = {
    1: (
        "CREATE TABLE store (uid TEXT NOT NULL, format INTEGER NOT NULL)",
        "INSERT INTO store VALUES (left(md5(gen_random_uuid()::text), 12), 0)",
        "CREATE TABLE luggage (run BIGINT REFERENCES runs ON DELETE CASCADE, name TEXT, version BIGINT NOT NULL, "
        "content BYTEA NOT NULL, PRIMARY KEY (run, name))",
        "CREATE INDEX luggage_by_name ON luggage (name)",
        "CREATE TABLE starts (name TEXT PRIMARY KEY, kept_until DOUBLE PRECISION NOT NULL)",
        # A runner reads on from the last number that it saw, so messages must be committed in the order of theirs.
        *_trigger(
            "number_in_turn",
            "INSERT ON inbox FOR EACH ROW",
            f"PERFORM pg_advisory_xact_lock({LOCKS}, {TURN}); NEW.number := nextval(''inbox_number_seq'')",
        ),
        # No blob is swept away as unused while a commit that uses it is under way.
        *_trigger("keep_blobs", "INSERT ON blobs", f"PERFORM pg_advisory_xact_lock_shared({LOCKS}, {BLOBS})"),
        *_trigger("sweep_blobs", "DELETE ON blob_users", f"PERFORM pg_advisory_xact_lock({LOCKS}, {BLOBS})"),
        "CREATE TEXT SEARCH DICTIONARY stems (TEMPLATE = snowball, LANGUAGE = english)",
        "CREATE TEXT SEARCH CONFIGURATION stemmed (COPY = simple)",
        "ALTER TEXT SEARCH CONFIGURATION stemmed ALTER MAPPING REPLACE simple WITH stems",
        f"ALTER TABLE notes ADD words tsvector GENERATED ALWAYS AS ({_words('topic', 'A')} || {_words('detail', 'B')}) "
        "STORED",
        "CREATE INDEX notes_by_word ON notes USING gin (words)",
    )
}
"""By format, as `database.migration` takes them."""
