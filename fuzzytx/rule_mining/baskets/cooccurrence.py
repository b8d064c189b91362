"""A sparse index of order lines: the baskets that contain an itemset, and the other items in those baskets."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from fuzzytx.core import parallel
from fuzzytx.core.arrays import Array, BoolArray, FloatArray, IntArray
from fuzzytx.model_selection.folds import randomize_hashes

type Itemset = tuple[int, ...]

# Order lines counted per task. Larger batches have less overhead, but take more memory to sort.
_BATCH_LINES = 500_000


class CooccurrenceCounts(NamedTuple):
    """How often each of several itemsets occurs together with each item.

    Attributes:
        keys: The pairs, as itemset_index × item_count + item, in increasing order.
        counts: Number of baskets that contain each pair.
        basket_counts: Number of baskets that contain each itemset.
        mean_other_items: Mean number of other items in those baskets.
    """

    keys: IntArray
    counts: IntArray
    basket_counts: IntArray
    mean_other_items: FloatArray


class BasketIndex:
    """The basket-item incidence matrix, compressed both by basket and by item.

    Attributes:
        item_count: Number of item codes.
        basket_sizes: Number of distinct items in each basket.
        bundle_indices: A code per item, shared by the items that occur in exactly the same baskets.
    """

    def __init__(self, basket_codes: IntArray, item_codes: IntArray) -> None:
        """Index order lines by their 0-based codes. An item that is repeated in a basket counts once."""
        self.item_count = int(item_codes.max()) + 1
        line_keys = np.sort(basket_codes.astype(np.int64) * self.item_count + item_codes)
        basket_codes, item_codes = np.divmod(line_keys[np.diff(line_keys, prepend=-1) > 0], self.item_count)
        self.basket_sizes = np.bincount(basket_codes)
        basket_count = len(self.basket_sizes)
        self._items_by_basket = item_codes.astype(np.int32)
        self._basket_offsets = self.basket_sizes.cumsum() - self.basket_sizes
        self._baskets_by_item = np.sort(item_codes * basket_count + basket_codes) % basket_count
        self._item_offsets = np.append(0, np.bincount(self._items_by_basket).cumsum())
        # A sum of basket hashes identifies a set of baskets.
        item_hashes = np.zeros(self.item_count, np.uint64)
        np.add.at(item_hashes, item_codes, randomize_hashes(np.arange(basket_count, dtype=np.uint64), 0)[basket_codes])
        self.bundle_indices = np.unique(item_hashes, return_inverse=True)[1]

    def find_baskets(self, itemset: Itemset) -> IntArray:
        """Return the sorted codes of the baskets that contain every item of a non-empty `itemset`."""
        offsets = self._item_offsets
        postings = [self._baskets_by_item[offsets[item] : offsets[item + 1]] for item in itemset]
        # Starting from the shortest posting list minimizes the number of binary searches.
        matches, *longer_postings = sorted(postings, key=len)
        for posting in longer_postings:
            matches = matches[posting.take(np.searchsorted(posting, matches), mode="clip") == matches]
        return np.asarray(matches)

    def count_items(self, basket_mask: BoolArray) -> IntArray:
        """Return the number of baskets in `basket_mask` that contain each item."""
        return np.bincount(self._items_by_basket[basket_mask.repeat(self.basket_sizes)], minlength=self.item_count)

    def count_cooccurrences(
        self, itemsets: Sequence[Itemset], basket_mask: BoolArray, min_count: float
    ) -> CooccurrenceCounts:
        """Count the items that occur with each itemset in at least `min_count` of the baskets in `basket_mask`.

        All `itemsets` must have the same size.
        """
        baskets_by_itemset = [codes[basket_mask[codes]] for codes in map(self.find_baskets, itemsets)]
        basket_counts = np.array(list(map(len, baskets_by_itemset)))
        # These two arrays have one entry per pair of an itemset and a basket that contains it.
        itemset_indices = np.arange(len(itemsets)).repeat(basket_counts)
        basket_codes = np.concatenate(baskets_by_itemset)
        line_counts = np.bincount(itemset_indices, self.basket_sizes[basket_codes], len(itemsets))

        # Sorting dominates the cost, and is faster on 32-bit keys.
        key_dtype = np.int32 if len(itemsets) * self.item_count < 2**31 else np.int64
        key_offsets = (itemset_indices * self.item_count).astype(key_dtype)

        def count_batch(batch: slice) -> tuple[IntArray, IntArray]:
            sizes = self.basket_sizes[basket_codes[batch]]
            starts = self._basket_offsets[basket_codes[batch]]
            line_indices = (starts - sizes.cumsum() + sizes).repeat(sizes) + np.arange(sizes.sum())
            line_keys = key_offsets[batch].repeat(sizes) + self._items_by_basket[line_indices]
            keys, counts = np.unique(line_keys, return_counts=True)
            is_frequent = counts >= min_count
            return keys[is_frequent].astype(np.int64), counts[is_frequent]

        batch_results = parallel.map_in_threads(count_batch, _split_batches(basket_counts, line_counts))
        keys, counts = map(np.concatenate, zip(*batch_results, strict=True))
        return CooccurrenceCounts(keys, counts, basket_counts, line_counts / basket_counts.clip(1) - len(itemsets[0]))


def _split_batches(basket_counts: IntArray, line_counts: Array) -> Iterator[slice]:
    """Split the (itemset, basket) pairs at itemset boundaries, into batches of about `_BATCH_LINES` order lines."""
    stops = basket_counts.cumsum()[np.diff(line_counts.cumsum() // _BATCH_LINES, append=np.inf) > 0]
    return itertools.starmap(slice, itertools.pairwise([0, *stops.tolist()]))
