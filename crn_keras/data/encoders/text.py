"""Free text as a few features: the scores of a linear SVM on its words and their parts."""

import os
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import keras
import numpy as np
import pandas as pd
import scipy.sparse

from crn_keras.data.encoders.lookup import are_missing, tidied
from crn_keras.numerics.validation import Bonds, stratified_folds
from crn_keras.runtime.backend import Tensor, serializable

MOST_CHARACTERS = 5000
_CHARACTERS_AT_ONCE, _CHARACTERS_LEARNED_FROM = 2**17, 25_000_000
_MOST_TERMS, _MOST_WEIGHTS = 2**18, 2**23
_FOLDS, _C = 5, 0.5
_FEW_SCORES, _STANDARD_ERRORS = 10, 2.0
# What a one-vs-rest machine gives the rows of other classes.
_SURELY_NOT = -1.0


@serializable
class TextScores(keras.layers.Layer):
    """Weighs a text's terms by their rarity, and scores them for each class.

    Terms are words, pairs of words, and runs of three and four characters. Only their hashes are
    kept.

    Args:
        column: The name of the text's column.
        terms: How many are known.
        units: The number of scores.

    Attributes:
        held_out: For each text that it has just learned from, the scores of a model that had not.
        is_telling: Whether those favour the true classes by more than chance would.
    """

    def __init__(self, column: str, terms: int, units: int, **kwargs: Any) -> None:
        super().__init__(**{"dtype": "float32", **kwargs})
        self.column, self.terms, self.units = column, terms, units
        fixed = {"initializer": "zeros", "trainable": False}
        self.hashes = self.add_weight((terms,), dtype="int64", name="hashes", **fixed)
        self.rarity = self.add_weight((terms,), name="rarity", **fixed)
        self.kernel = self.add_weight((terms, units), name="kernel", **fixed)
        self.bias = self.add_weight((units,), name="bias", **fixed)
        self.__dict__["held_out"] = pd.DataFrame(np.zeros((0, units)))
        self.is_telling = self.built = True

    def call(self, texts: Tensor) -> Tensor:
        import tensorflow as tf

        weighted = _weighted_terms(texts, self.hashes.value, self.rarity.value)
        return tf.sparse.sparse_dense_matmul(weighted, self.kernel.value) + self.bias

    def of(self, texts: pd.Series, *, training: bool) -> np.ndarray:
        """Return the scores. A classifier must train on those that new texts would get."""
        places = self.held_out.index.get_indexer(texts) if training else np.full(len(texts), -1)
        scores = np.empty((len(texts), self.units))
        scores[places >= 0] = self.held_out.to_numpy()[places[places >= 0]]
        if (places < 0).any():
            scores[places < 0] = np.concatenate(_in_batches(self.call, texts[places < 0]))
        return scores

    def get_config(self) -> dict[str, Any]:
        own = {name: getattr(self, name) for name in ("column", "terms", "units")}
        return {**super().get_config(), **own}


def learn_text(column: str, texts: pd.Series, labels: np.ndarray, bonds: Bonds) -> TextScores:
    """Fit the scores to class indices. Copies of a text, and groups, are held out together."""
    order = np.random.default_rng(0).permutation(len(texts))
    lengths = texts.str.len().clip(upper=MOST_CHARACTERS).to_numpy()
    rows = np.sort(order[np.cumsum(lengths[order]) <= _CHARACTERS_LEARNED_FROM])
    classes, texts, labels = int(labels.max()) + 1, texts.iloc[rows], labels[rows]
    hashes, rarity = _vocabulary(texts, min(_MOST_TERMS, _MOST_WEIGHTS // classes))
    x = scipy.sparse.vstack(_in_batches(lambda b: _matrix(b, hashes, rarity), texts), "csr")

    _, firsts, copies = np.unique(texts.factorize()[0], return_index=True, return_inverse=True)
    units = Bonds(bonds.of(rows).units(len(rows))[firsts][copies])
    folds, weights = stratified_folds(labels, _FOLDS, 0, units), _fitted(x, labels, classes)
    held_out = np.empty((len(rows), len(weights[1])), np.float32)
    for held in (folds == fold for fold in np.unique(folds)):
        kernel, bias = _fitted(x[~held], labels[~held], classes)
        held_out[held] = x[held] @ kernel + bias

    layer = TextScores(column, len(hashes), len(weights[1]))
    layer.set_weights([hashes, rarity, *weights])
    layer.__dict__["held_out"] = pd.DataFrame(held_out[firsts], texts.iloc[firsts])
    layer.is_telling = _evidence(held_out, labels, classes) > _STANDARD_ERRORS
    return layer


def _evidence(scores: np.ndarray, labels: np.ndarray, classes: int) -> float:
    """Return the covariance of scores and classes, in its standard errors under chance."""
    hot = labels[:, None] == np.arange(classes - scores.shape[1], classes)
    products = ((scores - scores.mean(axis=0)) * (hot - hot.mean(axis=0))).sum(axis=1)
    return float(products.sum() / (np.linalg.norm(products) or 1.0))


def are_mostly_scores(scores: int, columns: int) -> bool:
    """Whether texts' scores outweigh a table's other columns. A dense network then does best."""
    return scores > max(_FEW_SCORES, columns / 2)


def _vocabulary(texts: pd.Series, most: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the commonest terms' hashes, in order, and their inverse document frequencies."""
    pairs = _in_batches(
        lambda batch: pd.DataFrame(np.column_stack(_terms(batch))).drop_duplicates()[1], texts
    )
    # The 0 is for texts without any word.
    found = np.concatenate([[0], *(each.to_numpy() for each in pairs)])
    hashes, counts = np.unique(found, return_counts=True)
    kept = np.sort(np.argsort(-counts, kind="stable")[:most])
    return hashes[kept], (1 + np.log((1 + len(texts)) / (1 + counts[kept]))).astype(np.float32)


def _fitted(x: Any, labels: np.ndarray, classes: int) -> tuple[np.ndarray, np.ndarray]:
    """Return a kernel and a bias. Two classes have one score."""
    from sklearn.svm import LinearSVC

    kernel, bias = np.zeros((x.shape[1], classes), np.float32), np.full(classes, _SURELY_NOT)
    if len(seen := np.unique(labels)) > 1:
        # Our own solver is for dense rows.
        with warnings.catch_warnings(action="ignore"):
            svm = LinearSVC(C=_C, tol=0.1, dual=True, random_state=0).fit(x, labels)
        signs = [-1, 1] if len(seen) == 2 else 1
        kernel[:, seen], bias[seen] = svm.coef_.T * signs, svm.intercept_ * signs
    return (kernel[:, 1:], bias[1:]) if classes == 2 else (kernel, bias)


def _in_batches(function: Callable[[np.ndarray], Any], texts: pd.Series) -> list:
    """Call it on all cores, since each op on strings uses one."""
    ends = np.cumsum(texts.str.len().clip(upper=MOST_CHARACTERS).to_numpy() + 1)
    cuts = np.flatnonzero(np.diff(ends // _CHARACTERS_AT_ONCE)) + 1
    batches = np.split(texts.str.encode("utf-8", "replace").to_numpy(object), cuts)
    with ThreadPoolExecutor(os.process_cpu_count()) as threads:
        return list(threads.map(function, batches))


def _matrix(texts: np.ndarray, hashes: np.ndarray, rarity: np.ndarray) -> Any:
    weighted = _weighted_terms(texts, hashes, rarity)
    places = weighted.indices.numpy().T.astype(np.int32)
    return scipy.sparse.csr_array((weighted.values.numpy(), places), (len(texts), len(hashes)))


def _weighted_terms(texts: Tensor, hashes: Tensor, rarity: Tensor) -> Any:
    """Return a sparse row for each text. Its words have length 1, and so have its runs."""
    import tensorflow as tf

    count, terms = tf.size(texts, tf.int64), hashes.shape[0]
    rows, found = _terms(texts)
    places = tf.searchsorted(hashes[:-1], found, out_type=tf.int64)
    cells = tf.unique(tf.boolean_mask(rows * terms + places, tf.gather(hashes, places) == found)).y
    rows, places = cells // terms, cells % terms
    weights, halves = tf.gather(rarity, places), 2 * rows + tf.gather(hashes, places) % 2
    squares = tf.math.unsorted_segment_sum(tf.square(weights), halves, 2 * count)
    weights /= tf.sqrt(tf.gather(squares, halves))
    return tf.SparseTensor(tf.stack([rows, places], axis=1), weights, [count, terms])


def _terms(texts: Tensor) -> tuple[Tensor, Tensor]:
    """Return each term's row and its hash, which is even for words and odd for runs."""
    import tensorflow as tf

    texts = tf.strings.substr(tidied(texts), 0, MOST_CHARACTERS, unit="UTF8_CHAR")
    texts = tf.where(are_missing(texts), "", texts)
    # A symbol or an emoji is a word, and punctuation divides words.
    texts = tf.strings.regex_replace(texts, r"([\p{So}\p{Sc}!?])", r" \1 ")
    words = tf.strings.split(tf.strings.regex_replace(texts, r"[^\pL\pN\pM\p{So}\p{Sc}!?]+", " "))

    def hashed(terms: Any, kind: int) -> Any:
        return terms.with_values(2 * tf.strings.to_hash_bucket_fast(terms.values, 2**61) + kind)

    phrases = hashed(tf.strings.ngrams(words, [1, 2]), 0)
    # Most words recur, so each is cut up once.
    distinct, which = tf.unique(words.values)
    letters = tf.strings.unicode_split(" " + distinct + " ", "UTF-8")
    runs = tf.gather(hashed(tf.strings.ngrams(letters, [3, 4], separator=""), 1), which)
    rows = [phrases.value_rowids(), tf.gather(words.value_rowids(), runs.value_rowids())]
    return tf.concat(rows, 0), tf.concat([phrases.values, runs.values], 0)
