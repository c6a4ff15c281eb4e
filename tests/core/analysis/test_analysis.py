import re
import unicodedata
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import pairwise

import numpy as np
import pytest
import spacy
from hypothesis import given, settings
from hypothesis import strategies as st

from topicserve_core.analysis.analyzer import Analyzer
from topicserve_core.analysis.key_index import KeyIndex
from topicserve_core.analysis.rules import TokenizerRules
from topicserve_core.analysis.tokenizer import Tokenizer
from topicserve_core.analysis.vocabulary import UNKNOWN, Vocabulary, Weighting, WordSequences
from topicserve_core.corpus import read_corpus
from topicserve_core.engine import Engine
from topicserve_core.errors import InvalidInput
from topicserve_core.store.segments import StoredDocument
from topicserve_core.store.store import Store
from topicserve_trainer.data.tokenization import tokenize
from topicserve_trainer.progress import silent

blank = cache(spacy.blank)
tokenizer = cache(lambda language="en": Tokenizer(TokenizerRules.of_language(language)))


def plain_words(text, language="en"):
    return [word for chunk in text.split() for word in plain_words_of_chunk(chunk, language)]


@cache
def plain_words_of_chunk(chunk, language):
    """The definition: spaCy's own pipeline on the normalised chunk, cut every 64 characters."""
    spans = re.findall(".{1,1024}", chunk)
    chunk = "".join(unicodedata.normalize("NFKC", span) for span in spans).replace("’", "'")
    parts = "".join(c for c in chunk if c not in "\u00ad\u200b\u2060\ufeff").split()
    pieces = [part[start : start + 64] for part in parts for start in range(0, len(part), 64)]
    return [token.lower_ for piece in pieces for token in blank(language).tokenizer(piece)]


def analyzer_of(words, language="en", cache_size=200_000):
    weighting = Weighting(lead_boost=0, lead_span=1, unknown_weight=1)
    vocabulary = Vocabulary(words, np.empty(0, int), np.ones(len(words)), weighting)
    nothing = WordSequences(np.empty(0, int), np.zeros(1, int))
    return Analyzer(tokenizer(language), vocabulary, [], nothing, cache_size)


def as_words(sequences, words):
    ids = sequences.ids.tolist()
    found = [words[i] if i != UNKNOWN else None for i in ids]
    return [found[start:end] for start, end in pairwise(sequences.offsets.tolist())]


def assert_plain(texts, language="en"):
    """Serving, with a cold cache and a warm one, and training all give the plain words."""
    expected = [plain_words(text, language) for text in texts]
    words = list({word for document in expected for word in document})
    analyzer = analyzer_of(words, language)
    for _ in range(2):
        for start in range(0, len(texts), 500):
            found = as_words(analyzer.word_ids(texts[start : start + 500]), words)
            assert found == expected[start : start + 500]
    documents = [StoredDocument("", text) for text in texts]
    parts = tokenize(documents, tokenizer(language), {}, (), map, silent).blocks
    assert [words for part in parts for words in as_words(part.documents, part.words)] == expected


FRAGMENTS = [
    *re.split(" ", "can't Mr. e.g. U.S. :) :-( (: <3 c++ 10km 3.5 $5 5US$ 20°C a.m. gonna ’s n't"),
    *re.split(" ", "http://a.example/b a.io me@a.example z.B. dell' l'eau Жук ... -- km/h G 7"),
    *("é", "e\u0301", *"ﬁßİΣ語😀\xad\u200b¨\x00"),
    *".,;:!?()[]\"'-_/\\@#%&*=+^<>~",
    *(" ", " ", " ", "\n", "\t", "\u00a0", "\u2028", "Word", "a", "x" * 40),
]
TEXTS = st.lists(st.sampled_from(FRAGMENTS) | st.text(max_size=3), max_size=25).map("".join)


@pytest.mark.parametrize("language", ["en", "de", "ru"])
@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(texts=st.lists(TEXTS, min_size=1, max_size=5))
def test_cached_analysis_is_plain_spacy(language, texts):
    assert_plain(texts, language)


def test_the_shortcut_for_plain_words_is_plain_spacy():
    """Every special case's letters, in each place of a plain chunk and before each mark."""
    letters = {w for case in tokenizer().rules.special_cases for w in re.findall("[A-Za-z]+", case)}
    forms = ["{}", "{}-word", "Word-{}", "A-{}-b"]
    words = [*sorted(letters), "WORD", "wordS", "x" * 64]
    marks = ["", *",;:."]
    assert_plain([" ".join(f.format(word) + m for f in forms for m in marks) for word in words])


def test_a_key_index_finds_what_a_search_would():
    random = np.random.default_rng(0)
    keys = np.unique(random.integers(0, 2**52, 50_000))
    wanted = np.concatenate([random.permutation(keys), keys + 1, [-1, 0, 2**60]])
    hits, places = KeyIndex(keys).find(wanted)
    assert np.array_equal(hits, np.isin(wanted, keys).nonzero()[0])
    assert np.array_equal(keys[places], wanted[hits])


@pytest.mark.parametrize("unit", ["x", "!", "(", "a.", "é-"])
def test_spacy_never_sees_more_of_a_chunk_than_it_can_split_quickly(unit):
    """Its time is quadratic in a piece's length, so this is what keeps the whole linear."""
    text = unit * 20_000
    words = tokenizer().words(text)
    assert "".join(words) == text
    assert words == [
        w for i in range(0, len(text), 64) for w in tokenizer().words(text[i : i + 64])
    ]


@pytest.mark.parametrize("language", ["en", "de", "el", "hu", "ro", "xx"])
def test_searching_only_the_tail_for_suffixes_is_plain_spacy(language):
    endings = ["." * 30, "123456789012km/h", "1234567890.12mg", "5اكواب", "US$", "°C.", "-nya"]
    endings += ["'s", "...", "!", ")", "😀", "AB.", '"', "1", "a"]
    random = np.random.default_rng(0)
    assert_plain(["".join(random.choice(endings, 5)) for _ in range(500)], language)


def test_a_long_run_of_combining_marks_is_normalised_in_parts():
    """Putting the whole run in order would take minutes for a megabyte."""
    text = "".join(tokenizer().words("\u0301\u0316" * 1_024))
    assert text == ("\u0316" * 512 + "\u0301" * 512) * 2


@pytest.mark.slow
@pytest.mark.timeout(1_800)
def test_cached_analysis_is_plain_spacy_on_every_public_corpus(data):
    paths = sorted(data.glob("*.jsonl.gz"))
    assert paths
    for path in paths:
        assert_plain([document.text for document in read_corpus(path)])


def test_a_bundle_gives_the_terms_and_values_of_the_definition(trained_store, sample):
    analyzer = Engine.open(Store(trained_store), "news").analyzer
    vocabulary = analyzer.vocabulary
    term_ids = {term: i for i, term in enumerate(vocabulary.terms)}
    texts = [document.text for document in sample] + ["", "xyzzy hockey team " * 200]
    features = vocabulary.features(analyzer.word_ids(texts)).matrix(len(vocabulary)).toarray()
    weighting = vocabulary.weighting
    for text, row in zip(texts, features, strict=True):
        words, counts = plain_words(text), Counter()
        for start in range(len(words)):
            for term in {" ".join(words[start : start + n]) for n in (1, 2, 3)} & term_ids.keys():
                lead = weighting.lead_boost * np.exp(-start / weighting.lead_span)
                counts[term_ids[term]] += 1 + lead
        expected = np.zeros(len(vocabulary))
        for term, count in counts.items():
            expected[term] = (1 + np.log(count)) * vocabulary.term_weights[term]
        unknown = sum(word not in term_ids for word in words) * weighting.unknown_weight**2
        assert row == pytest.approx(
            expected / np.sqrt(expected @ expected + unknown or 1), abs=1e-6
        )


def test_the_cache_is_bounded_and_safe_between_threads():
    analyzer = analyzer_of(["known", ","], cache_size=50)

    def analyse(n):
        return analyzer.word_ids([f"Known, new{n}a new{n}b"] * 2).ids.tolist()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(analyse, range(2_000))) == [[0, 1, UNKNOWN, UNKNOWN] * 2] * 2_000
    assert len(analyzer._cache) <= 50


def test_the_rules_travel_with_the_model_not_with_spacy():
    rules = tokenizer().rules
    changed = rules.model_copy(update={"special_cases": {"gimme": ["gi", "mme"]}})
    stored = TokenizerRules.model_validate_json(changed.model_dump_json())
    assert Tokenizer(stored).words("gimme gonna") == ["gi", "mme", "gonna"]
    assert tokenizer().words("gimme gonna") == ["gimme", "gon", "na"]


@pytest.mark.parametrize("language", ["klingon", "", "../en", "punctuation"])
def test_a_language_without_rules_is_refused(language):
    with pytest.raises(InvalidInput, match="--language"):
        TokenizerRules.of_language(language)
