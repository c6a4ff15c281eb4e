import pytest

from topicserve_client import InvalidArgumentError, NotFoundError

ADA, ZOE = "Ada Quillfeather", "Zoë Märchenwald"
TEXT = "Doctors say the new vaccine keeps older patients out of hospital"


def test_one_author_gives_one_profile_and_many_a_list(sdk, sample):
    ada = sdk.author_interests("news", ADA, top_k=2)
    assert (ada.name, ada.version, len(ada.topics), len(ada.words)) == (ADA, 1, 1, 2)
    assert ada.document_count == sum(ADA in document.authors for document in sample)
    assert sdk.author_interests("news", [ada.id], top_k=2) == [ada]
    assert sdk.author_interests("news", []) == []


def test_more_authors_than_the_server_takes(sdk):
    names = [ADA, ZOE] * 501
    assert [p.name for p in sdk.author_interests("news", iter(names), top_k=1)] == names
    with pytest.raises(NotFoundError) as caught:
        sdk.author_interests("news", [*names[:300], "Ada Quilfeather"])
    assert (caught.value.field, caught.value.suggestions[0]) == ("authors[300]", ADA)


@pytest.mark.parametrize("query", [{"text": TEXT}, {"texts": TEXT}, {"texts": (TEXT,)}])
def test_texts_stand_in_for_an_author(sdk, client, query):
    assert sdk.author_interests("news", **query).labels[0].name == "Health"
    assert sdk.similar_authors("news", **query) == client.similar_authors("news", texts=[TEXT])


def test_a_match_says_why(sdk, sample):
    matches = sdk.similar_authors("news", text=TEXT, top_k=3, min_documents=5)
    best = matches[0]
    assert (len(matches), matches.model, matches.version) == (3, "news", 1)
    assert best.shared_topics[0].name == "Health" and best.shared_words
    assert best.document_ids[0] in {d.id for d in sample if best.name in d.authors}


def test_a_lone_name_is_one_name(sdk):
    [match] = matches = sdk.similar_authors(
        "news", topic="Science", candidates=ADA, exclude="Nobody", exclude_coauthors_of="No One"
    )
    assert match.name == ADA
    assert sorted(matches.unknown_authors) == ["No One", "Nobody"]


def test_the_ranking_can_be_chosen(sdk):
    usual = sdk.similar_authors("news", author=ADA)
    assert len(usual) == 10
    assert sdk.similar_authors("news", ADA, ranking="topic_cosine") != usual


@pytest.mark.parametrize(
    ("query", "field"),
    [
        ({}, "author"),
        ({"author": ADA, "text": TEXT}, "text"),
        ({"author": [ADA]}, "author"),
        ({"texts": []}, "texts"),
        ({"texts": [TEXT, None]}, "texts[1]"),
        ({"author": ADA, "candidates": iter([])}, "candidates"),
        ({"author": ADA, "ranking": "best"}, "ranking"),
    ],
)
def test_an_unclear_search_is_refused(sdk, query, field):
    with pytest.raises(InvalidArgumentError) as caught:
        sdk.similar_authors("news", **query)
    assert caught.value.field == field


def test_authors_are_listed_and_searched(sdk, sample):
    everyone = [author.name for author in sdk.list_authors("news", page_size=5)]
    assert sorted(everyone) == sorted({name for document in sample for name in document.authors})
    assert [author.name for author in sdk.list_authors("news", "zoe")] == [ZOE]
