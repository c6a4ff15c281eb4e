import math
import random

import pytest
from gensim.corpora import Dictionary
from gensim.models import CoherenceModel

from topicserve_core.errors import InvalidInput
from topicserve_trainer.evaluation.coherence import ReferenceCorpus, diversity, reference_words


@pytest.fixture(scope="module")
def texts():
    """Empty, short and long, with words that repeat within a window."""
    rng = random.Random(0)
    words = [f"w{i}" for i in range(400)]
    weights = [1 / (rank + 2) for rank in range(400)]
    lengths = [0, 1, 9, 10, 11, 109, 110, 111, 112, *rng.choices(range(600), k=25)]
    return [" ".join(rng.choices(words, weights, k=length)) for length in lengths]


@pytest.mark.parametrize(("theirs", "ours"), [("c_v", "c_v"), ("c_npmi", "npmi")])
def test_each_topic_scores_as_in_gensim(texts, theirs, ours):
    topics = [[f"w{i}" for i in range(start, 400, step)][:12] for start, step in [(0, 1), (5, 30)]]
    topics.append(["w3", "absent", *topics[1][:8]])
    words = list(map(reference_words, texts))
    gensim = CoherenceModel(
        topics=topics,
        texts=words,
        dictionary=Dictionary(words),
        coherence=theirs,
        topn=10,
        processes=1,
    )
    found = getattr(ReferenceCorpus(texts).measure(topics), f"{ours}_by_topic")
    assert found == pytest.approx(gensim.get_coherence_per_topic(), abs=1e-6)


def test_missing_words_are_named_and_cost_the_strict_score(texts):
    found = ReferenceCorpus(texts).measure([["w1", "w2", "gone", "?!"]])
    assert found.missing_words == ("gone", "?!")
    assert found.c_v == ReferenceCorpus(texts).measure([["w1", "w2"]]).c_v
    assert found.strict_topic_quality == pytest.approx(found.topic_quality / 2)


@pytest.mark.parametrize("topic", [[], ["gone", "lost"], ["w1", "gone"]])
def test_a_topic_with_no_pair_of_words_scores_nothing(texts, topic):
    found = ReferenceCorpus(texts).measure([topic])
    assert (found.c_v, found.npmi, found.topic_quality) == (0, 0, 0)


def test_words_in_every_window_give_finite_scores():
    found = ReferenceCorpus(["red green"]).measure([["red", "green"]])
    assert math.isfinite(found.c_v) and math.isfinite(found.npmi)


def test_a_phrase_counts_only_where_its_words_are_adjacent_in_one_document():
    texts = ["New York, subway", "york is new, subway", "brand new", "york subway", "tram", "new"]
    joined = [texts[0].replace("New York", "newyork"), *texts[1:]]
    found = ReferenceCorpus(texts).measure([["new york", "subway", "new tram"]])
    assert found.missing_words == ("new tram",)
    assert found.c_v == ReferenceCorpus(joined).measure([["newyork", "subway"]]).c_v


def test_topic_words_are_split_as_the_reference_is():
    reference = ReferenceCorpus(["The U.S. likes C++ and Ökonomie; e-mail."])
    found = reference.measure([["u.s.", "c++", "ökonomie", "e-mail", "c#"]])
    assert found.missing_words == ("c#",)


def test_words_are_found_in_scripts_without_spaces():
    found = ReferenceCorpus(["北京的大学很多", "東京の大学です"]).measure(
        [["北京", "大学", "京大"]]
    )
    assert found.missing_words == ("京大",)


def test_diversity_is_the_share_of_distinct_top_words():
    topics = [list("abcdefghijXY"), list("abcdeklmnoXY")]
    assert diversity(topics) == 15 / 20
    assert diversity(topics, 25) == 17 / 24


def test_a_reference_needs_words():
    with pytest.raises(InvalidInput, match="no words"):
        ReferenceCorpus(["", "..."])
