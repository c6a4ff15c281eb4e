"""The author index on small corpora whose right answers are plain to see."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import csr_array
from sklearn.feature_extraction.text import CountVectorizer

from topicserve_core.authors import ranking
from topicserve_core.authors.build import write_author_index
from topicserve_core.authors.index import AuthorIndex
from topicserve_core.authors.layout import FILE_NAME
from topicserve_core.authors.names import author_id, name_key
from topicserve_core.authors.reasons import explain
from topicserve_core.authors.vectors import largest
from topicserve_core.corpus import Document
from topicserve_core.errors import NotFound
from topicserve_core.io.arrays import read_arrays

BACKGROUND = [
    (f"bread{i % 7} oven{i % 5} flour{i % 3} loaf", [f"Baker {i % 9}"]) for i in range(60)
]


class Corpus:
    """An index of (text, authors) pairs. All have the same topics, so words decide."""

    def __init__(self, folder, documents, **options):
        folder.mkdir(exist_ok=True)
        documents = [
            Document(f"d{i}", text, (), names) for i, (text, names) in enumerate(documents)
        ]
        self.vectorizer = CountVectorizer()
        counts = csr_array(self.vectorizer.fit_transform(d.text for d in documents))
        self.count = write_author_index(
            folder,
            documents,
            counts=counts,
            topics=np.full((len(documents), 2), 0.5),
            word_count=counts.shape[1],
            describable=self.vectorizer.get_feature_names_out() != "the",
            **options,
        )
        if self.count:
            self.index = AuthorIndex(folder)
            self.directory = self.index.directory

    def rank(self, text="", author=None, top_k=10):
        if author:
            writing = self.index.writing_of_author(self.directory.find(author))
        else:
            counts = csr_array(self.vectorizer.transform([text]))
            writing = self.index.writing_of_texts([text], counts, np.full((1, 2), 0.5))
        self.comparison = ranking.Comparison(self.index.tables, writing)
        self.ranked = ranking.by_documents(self.comparison, np.ones(self.count, bool), top_k)
        return self.names(self.ranked.authors)

    def names(self, numbers):
        return [self.directory.author(number).name for number in numbers]


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("Ada Quillfeather", "  ADA \t quillfeather\n"),
        ("Zoë Märchenwald", "Zoe\u0308\u00a0MA\u0308RCHENWALD"),
        ("Ada Quillfeather", "Ａｄａ\u3000Quill\u00adfeather"),
        ("J. R. Großfuß", "j.r.GROSSFUSS"),
        ("Oncebitten-Moss, W.", "Oncebitten - Moss,W."),
        ("Pip O'Tumble-Down", "Pip O\u2019Tumble\u2011Down"),
    ],
)
def test_spellings_of_one_name_share_an_id(one, other):
    assert author_id(one) == author_id(other)


def test_different_names_stay_apart():
    assert len({name_key(name) for name in ["Li Na", "Lina", "Lí Na", "Na Li"]}) == 4


def test_an_id_never_changes():
    assert author_id("Ada Quillfeather") == "ada4f9b30446295c"


@given(st.lists(st.integers(0, 50), max_size=40), st.integers(1, 30), st.integers(0, 400))
def test_largest_is_a_stable_sort_cut_short(values, repeats, count):
    values = np.tile(np.array(values, float), repeats)
    assert largest(values, count).tolist() == np.argsort(-values, kind="stable")[:count].tolist()


def test_spellings_merge_under_the_commonest(tmp_path):
    corpus = Corpus(
        tmp_path,
        [
            ("comet", ["ADA LOOM", "Ada Loom", " "]),
            ("comet tail", ["Ada Loom"]),
            ("unsigned", []),
            ("", ["Bo Blank"]),
        ],
    )
    assert [corpus.directory.author(n)[1:] for n in range(corpus.count)] == [
        ("Ada Loom", 2),
        ("Bo Blank", 1),
    ]
    assert corpus.directory.find(author_id("Bo Blank")) == 1
    assert len(corpus.index.interests(1).terms.ids) == 0
    assert set(corpus.rank(author="Bo Blank")) == {"Ada Loom", "Bo Blank"}
    assert np.isfinite(corpus.ranked.scores).all()


def test_exclusions_reach_other_spellings_but_not_other_people(tmp_path):
    same = ["Loom, Zoë-Ann", "Zoe Ann Loom", "Zoë-Ann Loom"]
    corpus = Corpus(tmp_path, [("comet", [*same, "Loom Zoe Ann", "Zoe Loom"])])
    for name in ("Zoe Ann Loom", "Zoé Ann Loom", author_id(same[0])):
        assert corpus.names(corpus.directory.spellings(name)) == same


def test_a_corpus_without_authors_has_no_index(tmp_path):
    assert Corpus(tmp_path, [("comet", [])]).count == 0
    assert not list(tmp_path.iterdir())


@pytest.fixture(scope="module")
def people(tmp_path_factory):
    names = ["Zoë Märchenwald", "Søren Wald", "Ada Quillfeather", "李 小龍"]
    documents = [*BACKGROUND, ("comet", names), ("comet", ["Søren Wald"])]
    return Corpus(tmp_path_factory.mktemp("people"), documents)


def test_opening_an_index_copies_no_matrix(people):
    matrices = [m for m in vars(people.index.tables).values() if isinstance(m, csr_array)]
    arrays = [array for m in matrices for array in (m.data, m.indices, m.indptr)]
    assert len(arrays) == 12
    assert not any(array.flags.writeable for array in arrays)
    assert all(m.indices.dtype == m.indptr.dtype == np.int32 for m in matrices)


@pytest.mark.parametrize(
    ("query", "found"),
    [
        ("WALD", ["Søren Wald", "Zoë Märchenwald"]),
        ("wald, soren", ["Søren Wald"]),
        ("march zoe", ["Zoë Märchenwald"]),
        ("小龍", ["李 小龍"]),
        ("wald ada", []),
        (".*", []),
        ("x" * 5000, []),
    ],
    ids=range(7),
)
def test_search(people, query, found):
    assert people.names(people.directory.search(query)) == found


@pytest.mark.parametrize("name", ["Ada Quilfether", "Quillfeather, Ada", "quillfeather"])
def test_an_unknown_name_gets_near_matches(people, name):
    with pytest.raises(NotFound) as caught:
        people.directory.require(name, "author")
    assert caught.value.suggestions == ["Ada Quillfeather"]


@pytest.mark.parametrize("name", ["", " ", "qqqq", "0123456789abcdef"])
def test_a_name_like_no_other_gets_none(people, name):
    assert people.directory.find(name) is None
    assert people.directory.near_matches(name) == []


def test_thin_evidence_does_not_outrank_strong_evidence(tmp_path):
    expert = [(f"comet tail dust survey{i}", ["Expert"]) for i in range(8)]
    corpus = Corpus(tmp_path, [*BACKGROUND, *expert, ("comet tail dust", ["Newcomer"])])
    assert corpus.rank("comet tail dust")[:2] == ["Expert", "Newcomer"]


def test_one_close_document_outranks_many_distant_ones(tmp_path):
    distant = [(f"comet poem{i} verse{i} rhyme{i}", ["Poet"]) for i in range(30)]
    corpus = Corpus(tmp_path, [*BACKGROUND, *distant, ("comet tail dust", ["Newcomer"])])
    assert corpus.rank("comet tail dust")[:2] == ["Newcomer", "Poet"]


def test_a_huge_collaboration_swamps_nothing(tmp_path):
    crowd = [f"Member {i}" for i in range(1855)]
    corpus = Corpus(
        tmp_path,
        [
            *BACKGROUND,
            ("merger waves detector catalogue", [*crowd, "Joiner"]),
            ("merger waves ringdown theory", ["Theorist"]),
            ("pulsar timing glitch", ["Joiner"]),
            ("pulsar timing noise", ["Peer"]),
        ],
    )
    assert corpus.rank("merger waves detector")[0] == "Theorist"
    assert corpus.rank(author="Joiner")[:2] == ["Joiner", "Peer"]


def test_a_rare_turn_of_phrase_decides_between_equals(tmp_path):
    documents = [*BACKGROUND, ("tail comet dust", ["Ada"]), ("dust tail comet", ["Bo"])]
    corpus = Corpus(tmp_path / "with", documents)
    assert [corpus.rank(text)[0] for text in ("comet dust", "dust tail")] == ["Ada", "Bo"]

    corpus = Corpus(tmp_path / "without", documents, keep_rare_words=False)
    assert len(corpus.index.tables.rare_uses) == 0
    assert corpus.rank("dust tail")[:2] == ["Ada", "Bo"]


@pytest.fixture(scope="module")
def wordy():
    """So many documents have "prove" or "observe" that neither is searched by."""
    verbs = [(f"{verb} item{i % 400}", []) for verb in ("prove", "observe") for i in range(1001)]
    signed = [(text, [f"Member {i % 300}", "Chair"]) for i, (text, _) in enumerate(verbs)]
    comets = [("prove comet", ["Theorist"]), ("", ["Mute"]), ("observe comet", ["Observer"])]
    return [*verbs[:250], *signed, *verbs[:30], *comets]


def test_common_words_decide_between_equals(tmp_path, wordy):
    corpus = Corpus(tmp_path, wordy)
    assert len(corpus.index.tables.common_terms) == 2
    assert corpus.rank("comet prove")[0] == "Theorist"
    assert corpus.rank("comet observe")[0] == "Observer"


def test_the_size_of_a_block_changes_nothing(tmp_path, wordy):
    Corpus(tmp_path / "one", wordy)
    Corpus(tmp_path / "many", wordy, block_documents=100)
    one, many = (read_arrays(tmp_path / name / FILE_NAME) for name in ("one", "many"))
    for name, array in one.items():
        np.testing.assert_allclose(many[name], array, atol=1e-4, err_msg=name, strict=True)


def test_reasons_name_the_shared_words_and_the_closest_documents(tmp_path):
    documents = [("the moon", ["Ada"]), ("the comet tail", ["Ada"]), ("the comet orbit", ["Ada"])]
    corpus = Corpus(tmp_path, [("unsigned", []), *documents, *BACKGROUND])
    assert corpus.rank("the comet tail", top_k=1) == ["Ada"]
    [reasons] = explain(corpus.comparison, corpus.ranked)
    assert set(corpus.vectorizer.get_feature_names_out()[reasons.terms]) == {"comet", "tail"}
    assert reasons.document_ids == ["d2", "d3", "d1"]
    assert reasons.topics == [(0, 0.5), (1, 0.5)]
