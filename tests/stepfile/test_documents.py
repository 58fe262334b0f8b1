import json
import random
from pathlib import Path
from typing import Annotated, Literal

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import Meta, Struct

from sluiceway.forms.documents import parse
from sluiceway.kernel.errors import Refusal


def read(text, name="f.yaml"):
    return parse(text, Path(name))


def faults(action):
    with pytest.raises(Refusal) as raised:
        action()
    return [(fault.line, fault.message) for fault in raised.value.diagnostics]


def test_yaml_is_read_as_version_1_2():
    text = "on: [yes, no, off, 2026-01-02, 1:30, 1_000, 010, 0x10, 0o10, 1e3, .inf, 1e999, true, ~, '1']\n1: a\nnull:"
    assert read(text).data == {
        "on": ["yes", "no", "off", "2026-01-02", "1:30", "1_000", 10, 16, 8, 1000.0, ".inf", "1e999", True, None, "1"],
        "1": "a",
        "null": None,
    }


@pytest.mark.parametrize(
    ("text", "data"),
    [
        ("{url: http://x:1/y, q: Ship?}", {"url": "http://x:1/y", "q": "Ship?"}),
        ("%YAML 1.2\n---\na: !!str 1\n...\n", {"a": "1"}),
        ("a: 1\n---\n", {"a": 1}),
        ("a: |\n  x\u2028y\x85z\n", {"a": "x\u2028y\x85z\n"}),
        ('{\t"a"\n:\t["\\ud83d\\ude00\\/", -1.5E+2]}', {"a": ["😀/", -150.0]}),
        ("# only a comment", None),
    ],
)
def test_valid_files_that_older_parsers_refuse_are_read(text, data):
    assert read(text).data == data


def test_own_keys_win_over_merged_ones_which_keep_their_lines():
    document = read("a: &a\n  x: 1\n  y: 1\nb: &b {y: 2, z: 2}\nc:\n  <<: [*a, *b]\n  x: 3\n")
    assert document.data["c"] == {"x": 3, "y": 1, "z": 2}
    assert [document.line("c", key) for key in ("x", "y", "z", "absent")] == [7, 3, 4, 5]


@pytest.mark.parametrize(
    ("name", "text", "line", "words"),
    [
        ("f.yaml", "a: 1\nb: 2\na: 3", 3, "on line 1 too"),
        ("f.json", '{"a": 1,\n"\\u0061": 2}', 2, "`a` is repeated"),
        ("f.json", '{"a": 1,\n}', 1, "no comma"),
        ("f.json", '[\n"\\ud800"]', 2, "half of a character"),
        ("f.yaml", "a:\n\tb: 1", 2, "not tabs"),
        ("f.yaml", "a: 1\nb: echo x: y", 2, "in quotes"),
        ("f.yaml", "a:\xa01\nb: 2", 2, "U+00A0"),
        ("f.yaml", "```yaml\na: 1\n```", 1, "Markdown fence"),
        ("f.yaml", "a: 1\nb: 'open\nc: 2\n", 2, "quotes"),
        ("f.yaml", 'a: 1\nb: "\\d+"', 2, "single quotes"),
        ("f.yaml", "a: 1\nb: {{x}}", 2, "begins with `{{`"),
        ("f.yaml", "a: 1\nb: {{x}} and more", 2, "quotes"),
        ("f.yaml", "a: 1\nb: ! grep x", 2, "as a tag"),
        ("f.yaml", "a: !!python/object/apply:os.getcwd []", 1, "as a tag"),
        ("f.yaml", "a: é\nb: \x1b[0m", 2, "U+001B"),
        ("f.yaml", "a: &a [*a]", 1, "no anchor"),
        ("f.yaml", "a: {<<: 1}", 1, "merges a mapping"),
        ("f.yaml", "a: 1\n---\nb: 2", 3, "second YAML document"),
    ],
)
def test_a_malformed_file_is_refused_with_its_line_and_the_fix(name, text, line, words):
    [(at, message)] = faults(lambda: read(text, name))
    assert at == line
    assert words in message


def doubling(first, levels):
    return f"a0: &a0 {first}\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, levels))


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("f.yaml", doubling("x", 60)),
        ("f.yaml", doubling("x" * 2**20, 10)),
        ("f.yaml", "a0: &a0 []\n" + "".join(f"a{n}: &a{n} [*a{n - 1}]\n" for n in range(1, 200))),
        ("f.yaml", "[" * 10**6),
        ("f.yaml", "- " * 10**5),
        ("f.json", "[" * 10**6),
        ("f.json", "[" * 101 + "]" * 101),
    ],
    ids=range(7),
)
def test_alias_bombs_and_deep_nesting_are_refused(name, text):
    [(_, message)] = faults(lambda: read(text, name))
    assert "limit" in message


class Inner(Struct, forbid_unknown_fields=True):
    prompt: str
    start: bool = False
    tags: tuple[str, ...] = ()
    mode: Literal["read-only", "yolo"] = "yolo"
    tries: Annotated[int, Meta(ge=1)] = 1


def test_values_are_read_as_their_field_means_them():
    document = read("a: {prompt: yes, start: yes, tags: [1.10, true, 007], tries: '2', mode: }")
    assert document.convert(dict[str, Inner]) == {"a": Inner("yes", True, ("1.10", "true", "007"), "yolo", 2)}


def test_every_fault_is_reported_at_its_own_line():
    document = read("a:\n  promt: x\n  mode: readonly\n  tries: 0\n  tags: x\n  start: maybe\nb: {}")
    assert faults(lambda: document.convert(dict[str, Inner])) == [
        (2, "unknown key `promt` in `a`. Did you mean `prompt`?"),
        (3, '`a.mode` must be read-only or yolo, and is "readonly". Did you mean `read-only`?'),
        (4, "`a.tries` must be at least 1."),
        (5, '`a.tags` must be a list, and is "x". Write [x].'),
        (6, '`a.start` must be true or false, and is "maybe".'),
        (7, "`b` needs `prompt`. Add it."),
    ]


TEXT = st.text(st.characters(codec="utf-8"), max_size=8)
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | TEXT,
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(TEXT, inner, max_size=4),
    max_leaves=12,
)


@settings(max_examples=80)
@given(JSON, st.sampled_from([None, "\t", 2]), st.booleans())
def test_any_json_is_read_as_json_reads_it(value, indent, ascii_only):
    assert read(json.dumps(value, indent=indent, ensure_ascii=ascii_only), "f.json").data == value


def test_damaged_yaml_is_read_or_refused_by_line():
    rng = random.Random(7)
    clean = (
        yaml.safe_dump({"a": [{"b": "x: y", "c": [1, None]}, "two\nlines"], "d": {"e": "é"}}) + "f: &f {g: 1}\nh: *f"
    )
    refused = 0
    for _ in range(1500):
        text = list(clean)
        for _ in range(rng.randint(1, 3)):
            text[rng.randrange(len(text))] = rng.choice([*"\t\n\0 :-?[]{}#&*!|>'\"%@`\\\xa0", "<<", "---", ""])
        try:
            read("".join(text))
        except Refusal as refusal:
            refused += 1
            assert 1 <= refusal.diagnostics[0].line <= "".join(text).count("\n") + 1
    assert 500 < refused < 1500
