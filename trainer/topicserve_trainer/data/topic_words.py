"""The narrow, clean part of the vocabulary that topics are shown in."""

import re

import numpy as np
import spacy.util

from topicserve_core.analysis.vocabulary import UNKNOWN, Vocabulary, WordSequences, split_phrase_key
from topicserve_core.io.arrays import Floats, Ints, Mask
from topicserve_trainer.data.vocabulary import TermSettings

# Starts with a letter, and has no markup: "gpt4", "c++" and "u.s." pass, "\\alpha" and "x_1" fail.
_READABLE = re.compile(r"[^\W\d_][^\s\\$_^{}()\[\]<>=|/@*,;:\"]+")
# A Chinese or Japanese bigram that straddles a particle or an ending is no word.
_WITH_PARTICLE = re.compile("[的了ぁ-ゖ].|.[的了ぁ-ゖ]")
# An address or a path, such as ftp.cica.indiana.edu. "u.s." and "node.js" are not.
_ADDRESS = re.compile(r"\w\w\.\w+\.\w\w")


def readable_terms(vocabulary: Vocabulary, language: str) -> Mask:
    """The terms fit to show people: no stop words, numbers or markup."""
    stop_words = spacy.util.get_lang_class(language).Defaults.stop_words
    readable = np.zeros(len(vocabulary), bool)
    readable[: len(vocabulary.words)] = [
        word not in stop_words
        and _READABLE.fullmatch(word) is not None
        and not _WITH_PARTICLE.fullmatch(word)
        and not _ADDRESS.search(word)
        for word in vocabulary.words
    ]
    firsts, lasts = split_phrase_key(vocabulary.phrase_keys)
    phrases = readable[len(vocabulary.words) :]
    # Each pass settles the phrases that are one word longer.
    while not np.array_equal(phrases, settled := readable[firsts] & readable[lasts]):
        phrases[:] = settled
    return readable


def context_variety(sequences: WordSequences, word_count: int) -> Floats:
    """For each word, the share of its occurrences that differ in the two words on either side.

    It is near 1 for a word that people use, and low for one in a signature or a much-quoted line.
    """
    ids = sequences.ids.astype(np.int64)
    padded, contexts = np.pad(ids, 2), np.zeros_like(ids)
    for start in (0, 1, 3, 4):
        contexts *= 1_000_003
        contexts += padded[start : start + len(ids)]
    known = ids != UNKNOWN
    keys = np.sort((ids << 36 | contexts % (2**36 - 5))[known])
    distinct = np.bincount(keys[np.diff(keys, prepend=-1) != 0] >> 36, minlength=word_count)
    variety: Floats = (distinct + 1) / (np.bincount(ids[known], minlength=word_count) + 1)
    return variety.astype(np.float32)


def choose_topic_words(
    vocabulary: Vocabulary,
    readable: Mask,
    frequencies: Ints,
    document_count: int,
    settings: TermSettings,
    keyword_ids: list[int],
) -> Ints:
    """Rising term ids. `frequencies` counts the training documents that hold each term."""
    minimum = settings.topic_word_min_documents or int(np.clip(document_count // 500, 2, 15))
    eligible = readable & (frequencies >= minimum)
    eligible &= frequencies <= settings.topic_word_max_share * document_count
    if not settings.topic_phrases:
        eligible[len(vocabulary.words) :] = False
    ids = np.flatnonzero(eligible)
    if len(ids) < 20:  # A tiny corpus makes do with what it has.
        words = readable[: len(vocabulary.words)]
        ids = np.flatnonzero(words if words.any() else vocabulary.is_wordlike)
    ids = ids[np.argsort(-frequencies[ids], kind="stable")[: settings.max_topic_words]]
    return np.union1d(ids, keyword_ids).astype(np.int64)
