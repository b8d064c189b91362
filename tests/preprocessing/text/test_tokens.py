"""Splitting of texts into words, selection of the tokens, and detection of text columns."""

from collections import Counter
from itertools import pairwise

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from fuzzytx.preprocessing.text.corpus import hash_texts
from fuzzytx.preprocessing.text.detection import detect_text_column
from fuzzytx.preprocessing.text.tokenizer import format_token, split_words
from fuzzytx.preprocessing.text.vocabulary import Vocabulary

LEVEL_COUNTS = pa.map_(pa.string(), pa.float64())


def tokenize(*texts):
    return split_words(pa.array(texts, pa.large_string()))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("  The TAP, leaks!\n(again)", "the tap leaks ! again"),
        ("red;big|on_sale", "red big on sale"),
        ("Cafe\u0301 ÜBER Привет", "café über привет"),
        ("\uff2c\uff25\uff21\uff2b\u3000x", "leak x"),
        ("水漏れです。OK", "水 漏 れ で す ok"),
        ("हिन्दी भाषा। سلام، دنیا", "हिन्दी भाषा سلام دنیا"),
        ("£5 off 😀", "£ 5 off 😀"),
        ("mail Jo.Ann+x@example.co.uk now", "mail now"),
        ("call (555) 123-4567 or 4111 1111 1111 1111 in 2024", "call or in 2024"),
        (None, ""),
    ],
)
def test_split_words(text, expected):
    words = tokenize(text)
    assert words.distinct.take(words.indices).to_pylist() == expected.split()


def test_pair_of_unspaced_characters_is_shown_without_space():
    assert list(map(format_token, ["東 京", "a b", "東 a"])) == ["東京", "a b", "東 a"]


def test_counts_equal_plain_loop():
    rng = np.random.default_rng(0)
    word_lists = [[f"w{k}" for k in rng.geometric(0.15, rng.integers(7))] for _ in range(200)]
    expected = [Counter([*words, *map(" ".join, pairwise(words))]) for words in word_lists]
    frequent_tokens = {
        token for token, count in Counter(t for counts in expected for t in counts).items() if count >= 3
    }
    words = tokenize(*map(" ".join, word_lists))
    vocabulary, counts = Vocabulary.fit(words, np.ones(200))
    tokens = vocabulary.tokens.to_pylist()
    assert set(tokens) == frequent_tokens
    assert counts.toarray().tolist() == [[row[token] for token in tokens] for row in expected]
    assert (vocabulary.count_tokens(words) != counts).nnz == 0


def test_token_needs_three_rows_however_often_it_occurs_in_one():
    vocabulary, _ = Vocabulary.fit(tokenize("rare rare rare", "common"), np.array([2, 3]))
    assert vocabulary.tokens.to_pylist() == ["common"]


def test_levels_keep_their_counts_and_lose_personal_data():
    cells = pa.array([[("Big box", 4), ("a@b.com", 1), ("123456", 2), ("4111111111111111", 1)]], LEVEL_COUNTS)
    vocabulary, counts = Vocabulary.fit(split_words(cells), np.array([3]))
    assert dict(zip(vocabulary.tokens.to_pylist(), counts.toarray()[0], strict=True)) == {"123456": 2, "Big box": 4}


def test_hash_of_level_counts_ignores_their_order():
    cells = [[("a", 1), ("b", 2)], [("b", 2), ("a", 1)], [("a", 2), ("b", 1)], None]
    first, reordered, other, missing = hash_texts(pa.array(cells, LEVEL_COUNTS))
    assert first == reordered != other
    assert np.isnan(missing)


@pytest.mark.parametrize(
    ("format_value", "expected"),
    [
        pytest.param(lambda k: f"item {k % 7} in room {k % 11} of {k}", "text", id="sentences"),
        pytest.param(lambda k: "".join(chr(0x4E00 + k % m) for m in (7, 11, 13)), "text", id="unspaced"),
        pytest.param(lambda k: f"write to u{k}@example.com about part {k % 7} soon", "text", id="text_with_addresses"),
        pytest.param(lambda k: f"t{k % 3};u{k % 4}", "text and category", id="tags"),
        pytest.param(lambda k: f"grade {k % 4} level {k % 5}", None, id="few_labels"),
        pytest.param(lambda k: f"Customer {k}", None, id="numbered_names"),
        pytest.param(lambda k: f"ORD-{k % 5}-{k}", None, id="codes"),
        pytest.param(lambda k: f"n{k % 9} m{k % 7} <u{k}@example.com>", None, id="contacts"),
    ],
)
def test_detect_text_column(format_value, expected):
    text = detect_text_column(pd.Series(map(format_value, range(300))))
    assert (text and ("text and category" if text.is_category else "text")) == expected
