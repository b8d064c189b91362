"""Features for conditions on text: whether a column contains a token, which is a word or a pair of words."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fuzzytx.core.arrays import Array
from fuzzytx.preprocessing.text.tokenizer import Words, format_token
from fuzzytx.preprocessing.text.vocabulary import Vocabulary


class TokenFeature(NamedTuple):
    """1 in the rows whose text contains `words`, consecutively, and otherwise 0.

    Attributes:
        input_index: The index of the text's input field.
        words: One word or two. With none, the feature is whether the text contains any word.
    """

    input_index: int
    words: tuple[str, ...]

    @property
    def text(self) -> str:
        """The token as it occurs in a text."""
        return format_token(" ".join(self.words))


def find_tokens(tokens: Sequence[TokenFeature], words: Words) -> list[Array]:
    """Return each of `tokens`' values for the texts that have `words`."""
    distinct_words = sorted({word for token in tokens for word in token.words})
    pairs = sorted({token.words for token in tokens if len(token.words) == 2})
    pair_keys = [
        distinct_words.index(first) * len(distinct_words) + distinct_words.index(second) for first, second in pairs
    ]
    counts = Vocabulary(tuple(distinct_words), np.array(pair_keys, int)).count_tokens(words).tocsc()
    indices = {token_words: k for k, token_words in enumerate([*zip(distinct_words), *pairs])}
    return [
        (counts[:, [indices[token.words]]].toarray()[:, 0] > 0 if token.words else np.diff(words.offsets) > 0).view(
            np.int8
        )
        for token in tokens
    ]
