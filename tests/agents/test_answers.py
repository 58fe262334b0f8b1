"""Finding a model's JSON, and asking for it."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sluiceway.steps import schemas
from sluiceway.steps.agents.answers import loosened, parse, strict

SCHEMA = {"type": "object", "required": ["a"]}
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text('ab"\\{}[]`\n'),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from("ab"), inner, max_size=2),
    max_leaves=8,
)


@pytest.mark.parametrize(
    "text",
    [
        '{"a": "x ```json y ``` z"}',
        '```json\n{"a": "x ```json y ``` z"}\n```',
        '```\r\n{"a": "x ```json y ``` z"}\r\n```\r\n',
        'See [1] and {this}, or {"b": 2}. Here it is:\n{"a": "x ```json y ``` z"}\nIs that all [2]?',
        'At first {"a": "wrong"}, but then:\n```json\n{"a": "x ```json y ``` z"}\n```\nDone.',
        'The range [0, 10) is half open, and 5" long: {"a": "x ```json y ``` z"}',
        '{"a": "x ```json y ``` z"}\nSorry :-[',
    ],
)
def test_json_is_found_in_a_fence_and_among_prose(text):
    assert parse(text, SCHEMA) == {"a": "x ```json y ``` z"}


@pytest.mark.parametrize(
    "text",
    [
        "",
        "No.",
        '{"b": {"a": 1},}',
        '{"a": NaN}',
        '{"a": 1e999}',
        '{"a": 1} or rather {"a": ',
        '[{"a": 1}, {"a"',
        "[" * 100_000,
    ],
    ids=lambda text: text[:30],
)
def test_what_is_not_whole_json_is_refused(text):
    with pytest.raises(ValueError):
        parse(text, SCHEMA)


@given(VALUES, st.data())
def test_an_answer_is_found_whole_and_no_part_of_a_cut_off_one_is_taken(value, data):
    text = json.dumps({"a": value}, indent=data.draw(st.sampled_from([None, 2])))
    assert parse(f"Here you are:\n```json\n{text}\n```\nAnything else?", SCHEMA) == {"a": value}
    with pytest.raises(ValueError):
        parse(f"Here you are:\n{text[: data.draw(st.integers(0, len(text) - 1))]}", SCHEMA)


def test_an_answer_to_the_strict_schema_fits_the_one_that_was_written():
    ids = {"type": "array", "items": {"type": "integer", "minimum": 1}}
    written = {"type": "object", "properties": {"choice": {"enum": ["go"]}, "ids": ids}, "required": ["choice"]}
    sent, answer = strict(written), {"choice": "go", "ids": None}

    assert sent["required"] == ["choice", "ids"] and sent["additionalProperties"] is False
    assert schemas.violations(sent, answer) is None
    assert json.loads(loosened(json.dumps(answer), written)) == {"choice": "go"}


@pytest.mark.parametrize("part", [{"type": "object"}, {"type": ["string", "null"]}, {"$ref": "#"}, True])
def test_a_schema_that_strict_mode_would_change_is_not_sent(part):
    assert strict({"type": "object", "properties": {"part": part}}) is None


@given(
    st.lists(st.sampled_from([*'{}[]",:\\\n 1-', '"a"', "```", "null", "1e999", "NaN", "\ud800", '{"a":'])).map("".join)
)
def test_any_answer_is_refused_or_gives_true_json(text):
    try:
        value = parse(text, SCHEMA)
    except ValueError:
        return
    assert parse(json.dumps(value, allow_nan=False), SCHEMA) == value


APPROVAL = {"type": "object", "properties": {"ok": {"const": True}}, "required": ["ok"]}


@pytest.mark.parametrize(
    ("text", "schema"),
    [
        ('The format is {"ok": true}. My verdict: {"ok": false}', APPROVAL),
        ('{"ok": false}\nOnce that is fixed I would say {"ok": true}', APPROVAL),
        ('```json\n{"ok": false}\n```\nOnce that is fixed:\n```json\n{"ok": true}\n```', APPROVAL),
        ('I would give [] for no faults, and I found ["a leak"]', {"type": "array", "maxItems": 0}),
        ("The lines are [4, 5], as in [1]", {"type": "array"}),
    ],
)
def test_a_schema_does_not_pick_the_answer_that_it_likes(text, schema):
    with pytest.raises(ValueError, match="several"):
        parse(text, schema)


def test_a_verdict_that_stands_apart_is_the_answer_though_an_example_fits_better():
    assert parse('A pass is {"ok": true}. Mine:\n{"ok": false}\nSorry.', APPROVAL) == {"ok": False}
