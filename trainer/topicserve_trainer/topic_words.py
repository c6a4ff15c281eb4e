"""The narrow, clean part of the vocabulary that topics are shown in."""

import re

import numpy as np
import spacy.util

from topicserve_core.analysis.vocabulary import Vocabulary, split_phrase_key
from topicserve_core.arrays import Ints, Mask
from topicserve_trainer.terms import TermSettings

# Starts with a letter, and has no markup: "gpt4", "c++" and "u.s." pass, "\\alpha" and "x_1" fail.
_READABLE = re.compile(r"[^\W\d_][^\s\\$_^{}()\[\]<>=|/@*,;:\"]+")
# A Chinese or Japanese bigram that straddles a particle or an ending is no word.
_WITH_PARTICLE = re.compile("[的了ぁ-ゖ].|.[的了ぁ-ゖ]")


def readable_terms(vocabulary: Vocabulary, language: str) -> Mask:
    """The terms fit to show people: no stop words, numbers or markup."""
    stop_words = spacy.util.get_lang_class(language).Defaults.stop_words
    readable = np.zeros(len(vocabulary), bool)
    readable[: len(vocabulary.words)] = [
        word not in stop_words
        and _READABLE.fullmatch(word) is not None
        and not _WITH_PARTICLE.fullmatch(word)
        for word in vocabulary.words
    ]
    firsts, lasts = split_phrase_key(vocabulary.phrase_keys)
    phrases = readable[len(vocabulary.words) :]
    # Each pass settles the phrases that are one word longer.
    while not np.array_equal(phrases, settled := readable[firsts] & readable[lasts]):
        phrases[:] = settled
    return readable


def choose_topic_words(
    vocabulary: Vocabulary,
    readable: Mask,
    frequencies: Ints,
    document_count: int,
    settings: TermSettings,
    keyword_ids: list[int],
) -> Ints:
    """Rising term ids. `frequencies` counts the training documents that hold each term."""
    least = settings.topic_word_min_documents or int(np.clip(document_count // 500, 2, 15))
    eligible = readable & (frequencies >= least)
    eligible &= frequencies <= settings.topic_word_max_share * document_count
    if not settings.topic_phrases:
        eligible[len(vocabulary.words) :] = False
    ids = np.flatnonzero(eligible)
    if len(ids) < 20:  # A tiny corpus makes do with what it has.
        words = readable[: len(vocabulary.words)]
        ids = np.flatnonzero(words if words.any() else vocabulary.is_wordlike)
    ids = ids[np.argsort(-frequencies[ids], kind="stable")[: settings.max_topic_words]]
    return np.union1d(ids, keyword_ids).astype(np.int64)
