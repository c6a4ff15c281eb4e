"""What authors write about, and who is close to whom."""

from collections.abc import Iterable
from functools import partial
from typing import Literal, TypedDict

from topicserve.v1 import topics_pb2
from topicserve_client import arguments, replies
from topicserve_client.arguments import Name, Names
from topicserve_client.errors import invalid
from topicserve_client.plans import Call, Chunks, Pages
from topicserve_client.results import Author, AuthorMatches, AuthorProfile

_RANKINGS = {
    "documents": topics_pb2.RANKING_DOCUMENTS,
    "topic_cosine": topics_pb2.RANKING_TOPIC_COSINE,
}


class InterestsOptions(TypedDict, total=False):
    """The keywords of `author_interests`, for the clients' overloads."""

    text: str | None
    texts: Iterable[str] | None
    top_k: int | None
    timeout: float | None


def author_interests(
    model: str,
    author: Names | None = None,
    *,
    text: str | None = None,
    texts: Iterable[str] | None = None,
    top_k: int | None = None,
    timeout: float | None = None,
) -> Call[AuthorProfile] | Chunks[AuthorProfile]:
    """Describe an author's topics, labels and characteristic words (10 of each by default).

    A name or id gives one profile, and a list of them a list. For someone the model does not
    know, pass `text` or `texts` in place of a name.
    """
    _exactly_one(author=author, text=text, texts=texts)
    model = arguments.name(model, "model")
    build = partial(topics_pb2.AuthorInterestsRequest, top_k=arguments.count(top_k, "top_k"))
    if author is None:
        request = build(model=model, texts=_texts(text, texts))
    elif isinstance(author, str) or not isinstance(author, Iterable):
        request = build(model=model, authors=[arguments.name(author, "author")])
    else:
        return Chunks(
            method="AuthorInterests",
            model=model,
            field="authors",
            items=author,
            read=_read_name,
            build=build,
            convert=replies.profiles,
            timeout=timeout,
            # A profile has three lists.
            batch_size=min(250, arguments.MAX_REPLY_ENTRIES // (3 * (top_k or 1)) or 1),
        )
    return Call("AuthorInterests", request, lambda reply: replies.profiles(reply)[0], timeout)


def similar_authors(
    model: str,
    author: Name | None = None,
    *,
    text: str | None = None,
    texts: Iterable[str] | None = None,
    topic: Name | None = None,
    top_k: int | None = None,
    candidates: Names | None = None,
    exclude: Names = (),
    exclude_coauthors_of: Names = (),
    min_documents: int = 0,
    ranking: Literal["documents", "topic_cosine"] = "documents",
    timeout: float | None = None,
) -> Call[AuthorMatches]:
    """Rank authors by how close their work is to one of `author`, `text`, `texts` or `topic`.

    Filters apply before the best `top_k` (10 by default) are taken.

    topic: a topic's name or id, or a label, which stands for all its topics.
    candidates: rank only these authors.
    exclude: leave these authors out.
    exclude_coauthors_of: leave out these authors, and all who share a document with one of them.
        Excluded names that the model does not know are in the result's `unknown_authors`.
    ranking: "topic_cosine" is the FANToM paper's, and far coarser.
    """
    _exactly_one(author=author, text=text, texts=texts, topic=topic)
    if ranking not in _RANKINGS:
        raise invalid("ranking", f"must be one of {', '.join(_RANKINGS)}, not {ranking!r}.")
    request = topics_pb2.SimilarAuthorsRequest(
        model=arguments.name(model, "model"),
        top_k=arguments.count(top_k, "top_k"),
        candidates=arguments.names(candidates, "candidates"),
        exclude=arguments.names(exclude, "exclude"),
        exclude_coauthors_of=arguments.names(exclude_coauthors_of, "exclude_coauthors_of"),
        min_documents=arguments.count(min_documents, "min_documents", minimum=0),
        ranking=_RANKINGS[ranking],
    )
    if candidates is not None and not request.candidates:
        # On the wire, no candidates means everyone.
        raise invalid("candidates", "is empty. Name at least one, or pass None to rank everyone.")
    if author is not None:
        request.author = arguments.name(author, "author")
    elif topic is not None:
        request.topic = arguments.name(topic, "topic")
    else:
        request.texts.texts.extend(_texts(text, texts))
    return Call("SimilarAuthors", request, replies.matches, timeout)


def list_authors(
    model: str,
    query: str = "",
    *,
    min_documents: int = 0,
    page_size: int = 1000,
    timeout: float | None = None,
) -> Pages[Author]:
    """Iterate over authors, those with the most documents first.

    query: only authors whose names hold every word of this, whatever the case or accents.
    """
    request = topics_pb2.ListAuthorsRequest(
        model=arguments.name(model, "model"),
        query=arguments.name(query, "query"),
        min_documents=arguments.count(min_documents, "min_documents", minimum=0),
        page_size=arguments.count(page_size, "page_size"),
    )
    return Pages("ListAuthors", request, replies.authors, timeout)


def _exactly_one(**choices: object) -> None:
    given = [name for name, value in choices.items() if value is not None]
    if len(given) != 1:
        problem = f"cannot go with {given[0]}" if given else "is missing"
        field = given[1] if given else "author"
        raise invalid(field, f"{problem}. Give exactly one of: {', '.join(choices)}.")


def _texts(text: object, texts: object) -> list[str]:
    field, values = ("texts", texts) if text is None else ("text", text)
    if found := arguments.texts(values, field):
        return found
    raise invalid(field, "is empty. Give at least one text.")


def _read_name(value: object, field: str) -> tuple[str, int]:
    name = arguments.name(value, field)
    return name, len(name.encode())
