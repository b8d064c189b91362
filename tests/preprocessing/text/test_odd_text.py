"""Tokens and detection for unusual spellings of numbers, addresses and words."""

import pandas as pd
import pyarrow as pa
import pytest

from fuzzytx import limits
from fuzzytx.preprocessing.text.detection import detect_text_column
from fuzzytx.preprocessing.text.tokenizer import flag_personal_data, format_token, split_words


def list_words(text):
    words = split_words(pa.array([text], pa.large_string()))
    return list(map(format_token, words.distinct.take(words.indices).to_pylist()))


@pytest.mark.parametrize(
    "personal_data", ["555/987/6543", "12\u00a0345\u00a0678", "555\u2013246\u20138024", "555 - 135", "田中@example.jp"]
)
def test_personal_data_gives_no_token(personal_data):
    assert list_words(f"call {personal_data} now") == ["call", "now"]
    assert flag_personal_data(pa.array([personal_data])).all()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("C++, c#;C", "c++ c# c"),
        ("#sale red+blue + c++11 18+", "sale red blue c 11 18+"),
        ("Didn\u2019t work, isn't 'new'", "didn't work isn't new"),
        ("nul\0byte", "nul byte"),
        ("101,205,309", "101 205 309"),
        ("你好@bob", "你 好 bob"),
    ],
)
def test_punctuation_splits_only_where_it_separates_words(text, expected):
    assert list_words(text) == expected.split()


@pytest.mark.parametrize(("distinct_count", "is_category"), [(40, True), (150, False)])
def test_long_answers_are_categories_if_they_repeat_often(distinct_count, is_category):
    answers = [f"this is the long answer number {k} of the part {k % 7}" for k in range(distinct_count)]
    assert detect_text_column(pd.Series(answers * (600 // distinct_count))).is_category == is_category


def test_short_texts_beyond_category_limit_are_only_text(monkeypatch):
    monkeypatch.setattr(limits, "CATEGORIES", limits.CATEGORIES._replace(maximum=50))
    assert not detect_text_column(pd.Series([f"a{k % 7} b{k % 11}" for k in range(600)])).is_category
