"""The author RPCs, through a real server and the SDK."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from tests.support import wait_until
from topicserve.v1 import topics_pb2 as pb
from topicserve_client import FailedPreconditionError, InvalidArgumentError, NotFoundError

ADA = "Ada Quillfeather"
TANSY = "Tansy Flittermouse"  # She wrote one document.
HUGO = "Hugo Trundlebag"  # He writes on two labels.
CAKE = "Beat the butter and sugar, fold in the flour and eggs, and bake the cake in the oven."
QUERIES = [{"text": CAKE}, {"author": ADA}, {"topic": "Food"}]
RANKINGS = ["documents", "topic_cosine"]


@pytest.fixture(scope="module")
def written(sample):
    """Each author's documents."""
    names = {name for document in sample for name in document.authors}
    return {name: [d for d in sample if name in d.authors] for name in names}


def names(authors):
    return [author.name for author in authors]


def commonest_label(documents):
    return Counter(label for d in documents for label in d.labels).most_common(1)[0][0]


def test_every_author_has_interests_that_fit_their_documents(client, written):
    profiles = client.author_interests("news", list(written))
    assert names(profiles) == list(written)
    for profile in profiles:
        documents = written[profile.name]
        assert profile.document_count == len(documents)
        assert profile.labels[0].name == profile.topics[0].name == commonest_label(documents)
        assert sum(topic.weight for topic in profile.topics) == pytest.approx(1, abs=1e-4)
        assert sum(label.score for label in profile.labels) == pytest.approx(1, abs=1e-4)
        text = " ".join(document.text.lower() for document in documents)
        assert profile.words
        assert all(part in text for word in profile.words for part in word.word.split())
        assert not {"the", "and", "of the"} & {word.word for word in profile.words}
        assert profile == client.author_interests("news", profile.name)


def test_any_spelling_or_the_id_finds_an_author(client):
    profile = client.author_interests("news", "Zoë Märchenwald", top_k=2)
    # All her documents are labelled Science.
    assert [len(profile.topics), len(profile.labels), len(profile.words)] == [1, 1, 2]
    for alias in (" ZOE\u0308  ma\u0308rchenwald ", profile.id):
        assert client.author_interests("news", alias, top_k=2) == profile


def test_an_authors_texts_give_the_same_interests_as_their_name(client, written):
    known = client.author_interests("news", ADA)
    texts = [document.text for document in written[ADA]]
    unknown = client.author_interests("news", texts=[*texts, "", "zzyzx"])
    assert (unknown.id, unknown.name) == ("", "")
    assert unknown.labels[0].name == known.labels[0].name
    assert unknown.labels[0].score == pytest.approx(known.labels[0].score, abs=0.15)
    assert unknown.words[0].word == known.words[0].word


def test_a_text_finds_its_author_and_says_why(client, written):
    [document] = written[TANSY]
    match = client.similar_authors("news", text=document.text)[0]
    assert match.name == TANSY
    assert match.document_ids == [document.id]
    assert match.shared_topics[0].name == document.labels[0]
    assert match.shared_words
    assert all(part in document.text.lower() for w in match.shared_words for part in w.split())


@pytest.mark.parametrize("ranking", RANKINGS)
@pytest.mark.parametrize(
    "query", [{"text": CAKE}, {"texts": [CAKE, "", "soup"]}, {"topic": "Food"}]
)
def test_cooks_match_cooking(client, written, query, ranking):
    matches = client.similar_authors("news", **query, ranking=ranking, top_k=2)
    assert [commonest_label(written[name]) for name in names(matches)] == ["Food", "Food"]
    for match in matches:
        assert set(match.document_ids) <= {document.id for document in written[match.name]}


def test_every_author_can_be_a_query_and_is_left_out(client, written):
    for name, documents in written.items():
        matches = client.similar_authors("news", author=name, top_k=1000)
        assert set(names(matches)) == set(written) - {name}
        assert commonest_label(documents) in {d.labels[0] for d in written[matches[0].name]}
        scores = [match.score for match in matches]
        assert scores == sorted(scores, reverse=True)


def test_topic_cosine_is_the_cosine_of_interests(client):
    match = client.similar_authors("news", author=HUGO, ranking="topic_cosine")[4]
    one, other = (
        {topic.id: topic.weight for topic in profile.topics}
        for profile in client.author_interests("news", [HUGO, match.name])
    )

    def dot(a, b):
        return sum(a[id] * b.get(id, 0) for id in a)

    cosine = dot(one, other) / (dot(one, one) * dot(other, other)) ** 0.5
    assert match.score == pytest.approx(cosine, abs=1e-4)


@pytest.mark.parametrize("ranking", RANKINGS)
@pytest.mark.parametrize("query", QUERIES)
def test_filters_apply_before_the_cut_and_keep_the_order(client, written, query, ranking):
    def top(top_k=3, **filters):
        return names(
            client.similar_authors("news", **query, ranking=ranking, top_k=top_k, **filters)
        )

    everyone = top(top_k=100)
    circle = {name for document in written[everyone[0]] for name in document.authors}
    assert top(exclude=everyone[:2]) == everyone[2:5]
    assert top(candidates=everyone[::-1][:5]) == everyone[-5:-2]
    assert top(exclude_coauthors_of=everyone[0]) == [n for n in everyone if n not in circle][:3]
    assert top(min_documents=20) == [n for n in everyone if len(written[n]) >= 20][:3]
    assert top(candidates=everyone[:2], exclude=everyone[:2]) == []
    assert top(min_documents=10_000) == []


def test_unknown_exclusions_are_reported(client):
    matches = client.similar_authors(
        "news", text=CAKE, exclude=["Nobody", ADA], exclude_coauthors_of=["New Submitter"]
    )
    assert len(matches) == 10
    assert matches.unknown_authors == ["Nobody", "New Submitter"]


@pytest.mark.parametrize("option", ["exclude", "exclude_coauthors_of"])
@pytest.mark.parametrize("name", ["Zoe Marchenwald", "Märchenwald, Zoë"])
def test_an_exclusion_holds_however_the_name_is_written(client, option, name):
    def ranked(name):
        return client.similar_authors("news", text=CAKE, top_k=100, **{option: name})

    matches = ranked(name)
    assert "Zoë Märchenwald" not in names(matches)
    assert matches == ranked("Zoë Märchenwald")
    assert matches.unknown_authors == []


def test_one_error_names_every_unknown_candidate(client):
    with pytest.raises(NotFoundError, match=r"Nobody.*nor.*No One Else"):
        client.similar_authors("news", text=CAKE, candidates=[ADA, "Nobody", "No One Else"])


def test_a_long_history_is_the_mean_of_its_texts(client):
    one = client.similar_authors("news", text=CAKE)
    many = client.similar_authors("news", texts=[*[""] * 20, *[CAKE] * 40])
    assert names(many) == names(one)
    assert [m.score for m in many] == pytest.approx([m.score for m in one], rel=1e-3)


def test_listing_pages_and_searches(client, stub, written):
    authors = list(client.list_authors("news", page_size=7))
    assert {a.name: a.document_count for a in authors} == {n: len(d) for n, d in written.items()}
    counts = [author.document_count for author in authors]
    assert counts == sorted(counts, reverse=True)
    assert names(client.list_authors("news", "MARCHEN zoe")) == ["Zoë Märchenwald"]
    assert names(client.list_authors("news", "tansy", min_documents=2)) == []
    reply = stub.ListAuthors(pb.ListAuthorsRequest(model="news", min_documents=2, page_size=1))
    assert reply.total_size == sum(count >= 2 for count in counts)


@pytest.mark.parametrize(
    ("call", "field"),
    [
        (lambda c, name: c.author_interests("news", name), "authors[0]"),
        (lambda c, name: c.author_interests("news", [TANSY, name]), "authors[1]"),
        (lambda c, name: c.similar_authors("news", author=name), "author"),
        (lambda c, name: c.similar_authors("news", text=CAKE, candidates=[name]), "candidates[0]"),
    ],
)
def test_an_unknown_author_gets_near_matches(client, call, field):
    with pytest.raises(NotFoundError) as caught:
        call(client, "Ada Quilfeather")
    assert (caught.value.field, caught.value.suggestions[0]) == (field, ADA)


def test_an_unknown_topic_gets_near_matches(client):
    with pytest.raises(NotFoundError) as caught:
        client.similar_authors("news", topic="Fod")
    assert caught.value.suggestions == ["Food"]


def test_texts_with_no_known_word_are_refused(client):
    for call in (client.similar_authors, client.author_interests):
        with pytest.raises(InvalidArgumentError, match="knows no word"):
            call("news", texts=["", "zzyzx qwxv"])


def test_a_model_without_authors_says_so(client):
    for call in (
        lambda: client.author_interests("plain", ADA),
        lambda: client.author_interests("plain", text=CAKE),
        lambda: client.similar_authors("plain", text=CAKE),
        lambda: list(client.list_authors("plain")),
    ):
        with pytest.raises(FailedPreconditionError, match="no authors"):
            call()


@pytest.mark.parametrize(
    ("method", "fields", "problem"),
    [
        ("AuthorInterests", {}, "exactly one"),
        ("AuthorInterests", {"authors": [ADA], "texts": [CAKE]}, "exactly one"),
        ("AuthorInterests", {"authors": [ADA] * 1001}, "1,001 authors"),
        ("AuthorInterests", {"authors": [ADA], "top_k": -1}, "top_k"),
        ("SimilarAuthors", {}, "Set one of"),
        ("SimilarAuthors", {"texts": {}}, "0 texts"),
        ("SimilarAuthors", {"author": ADA, "top_k": 10_001}, "top_k"),
        ("SimilarAuthors", {"author": ADA, "min_documents": -1}, "min_documents"),
        ("SimilarAuthors", {"author": ADA, "ranking": 9}, "no ranking 9"),
        ("ListAuthors", {"page_token": "x"}, "page_token"),
        ("ListAuthors", {"query": "x" * 1001}, "query"),
    ],
)
def test_bad_requests(stub, method, fields, problem):
    with pytest.raises(grpc.RpcError) as caught:
        getattr(stub, method)(getattr(pb, f"{method}Request")(model="news", **fields))
    assert caught.value.code() == grpc.StatusCode.INVALID_ARGUMENT
    assert problem in caught.value.details()


def test_infer_topics_is_answered_during_a_long_author_query(client, server, sample):
    labels = {"grpc_method": "SimilarAuthors"}
    started = server.metric("grpc_server_started_total", **labels)
    history = [" ".join(document.text for document in sample[:50])] * 1500
    with ThreadPoolExecutor(1) as thread:
        slow = thread.submit(client.similar_authors, "news", texts=history)
        wait_until(lambda: server.metric("grpc_server_started_total", **labels) > started)
        assert client.infer_topics("news", [CAKE])[0].label == "Food"
        assert not slow.done()
        assert len(slow.result()) == 10
