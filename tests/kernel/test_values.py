"""The codec gives back exactly what it was given, and a journal cannot make it do anything else."""

import dataclasses
import enum
import json
import sys
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import numpy
import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sluiceway.kernel.masking import Masker
from sluiceway.kernel.values import Unreadable, Unstorable, decode, encode, register_codec
from sluiceway.store import blobs


class Colour(enum.Enum):
    RED = 1


@dataclasses.dataclass(frozen=True)
class Box:
    content: object


class Pair(NamedTuple):
    left: object
    right: object


class Plan(pydantic.BaseModel):
    steps: tuple[int, ...]


hashables = st.one_of(
    st.none(), st.booleans(), st.integers(), st.floats(allow_nan=False), st.text(), st.binary(), st.dates(), st.uuids(),
    st.datetimes(timezones=st.none() | st.timezones()), st.timedeltas(), st.decimals(allow_nan=False),
    st.sampled_from([Colour.RED, Path("a/b"), PurePosixPath("/c"), "$", "v", "blob"]),
)  # fmt: skip
values = st.recursive(
    hashables | st.builds(Plan),
    lambda inner: st.one_of(
        st.lists(inner), st.tuples(inner, inner), st.dictionaries(hashables, inner), st.builds(Box, inner),
        st.builds(Pair, inner, inner), st.sets(hashables, max_size=1), st.frozensets(hashables, max_size=1),
        st.dictionaries(hashables, inner, max_size=2).map(frozendict),
    ),
    max_leaves=12,
)  # fmt: skip
junk = st.recursive(
    st.none()
    | st.integers()
    | st.sampled_from(["tuple", "dict", "enum", "dataclass", "model", "custom", "bytes", "os:system"]),
    lambda inner: st.lists(inner, max_size=3) | st.fixed_dictionaries({"$": inner, "v": inner}, optional={"of": inner}),
    max_leaves=8,
)


def stored(value):
    text, large = blobs.pack([[encode(value)]])
    return decode(blobs.unpack(text, large.get, {})[0][0])


@given(values)
def test_values_round_trip_exactly(value):
    assert repr(stored(value)) == repr(value)


@pytest.mark.parametrize(
    "value", [{"$": "tuple", "v": [1]}, {"$": "blob", "v": "x" * 5000}, [float("nan"), -0.0], "\udce9"]
)
def test_awkward_values_round_trip(value):
    assert repr(stored(value)) == repr(value)


def test_arrays_keep_their_type_and_shape():
    array = numpy.arange(6, dtype=">i2").reshape(2, 3).T
    assert (copy := stored(array)).dtype == array.dtype
    assert numpy.array_equal(copy, array)


def test_plain_json_stays_plain():
    assert json.dumps(encode({"a": [1, 2.5, None]})) == '{"a": [1, 2.5, null]}'


def test_a_value_that_cannot_be_stored_is_named_by_its_path():
    with pytest.raises(Unstorable, match=r'result\["a"\]\[2\]'):
        encode({"a": [0, 1, object()]})


def test_a_registered_codec_is_used():
    class Money:
        def __init__(self, cents):
            self.cents = cents

    register_codec(Money, lambda money: money.cents, Money)
    assert stored([Money(5)])[0].cents == 5


@given(junk)
def test_junk_is_a_value_or_a_clear_error(data):
    try:
        value = decode(data)
    except Unreadable as error:
        assert str(error)
    else:
        encode(value)


def test_nothing_is_imported_because_a_journal_names_it():
    with pytest.raises(Unreadable):
        decode({"$": "dataclass", "of": "tabnanny:NannyNag", "v": {}})
    assert "tabnanny" not in sys.modules


@given(st.lists(st.text("ab", min_size=1, max_size=4), min_size=1, max_size=3), st.lists(st.text("abc", max_size=6)))
def test_a_stream_is_masked_the_same_however_it_is_cut(secrets, pieces):
    mask, masked, held = Masker(secrets), "", ""
    for piece in pieces:
        safe, held = mask.split(held + piece)
        masked += safe
    assert masked + mask(held) == mask("".join(pieces))


def test_a_secret_is_masked_line_by_line_and_in_either_spelling_of_json():
    mask = Masker(["{\n  first-long-line\n  second-long-line\n}", 'caf"é'])
    assert mask("{ first-long-line second-long-line }") == "{ *** *** }"
    assert mask(r"caf\"é caf\"\u00e9") == "*** ***"
