"""Decides which topics a model will have, before it is trained."""

from collections import Counter
from collections.abc import Collection, Sequence

from topicserve_core.corpus import Document
from topicserve_core.errors import InvalidInput
from topicserve_core.manifest import MAX_TOPICS, Topic
from topicserve_trainer.config.settings import TrainSettings

# With authors, a label gets a topic for each this many documents, so that an author's interests
# say more than the name of their field.
_DOCUMENTS_PER_TOPIC = 1_000
_MAX_PER_LABEL = 6


def plan_topics(
    documents: Sequence[Document],
    seeded: Sequence[Topic],
    settings: TrainSettings,
    live: Sequence[Topic],
    *,
    repeated: bool = False,
) -> list[Topic]:
    """Labelled topics first, then those with no label.

    `seeded` topics come with keywords, and their labels get no others. Unless the settings give
    a number, each label has as many as in `live`, the version that is being retrained. The number
    is also ignored if the settings are `repeated` from `live` and the labels are the same, since
    fine-tunes may have added or merged topics since.
    """
    sizes = Counter(label for document in documents for label in document.labels)
    seeded = _match_label_case(seeded, sizes)
    taken = {topic.label for topic in seeded}
    counts = dict.fromkeys(sorted(set(sizes) - taken), 1)
    required = len(seeded) + len(counts)
    if required > MAX_TOPICS:
        raise InvalidInput(
            f"The corpus has {required:,} distinct labels, and a model takes {MAX_TOPICS:,} at "
            "most. Check the labels field, or pass --ignore-labels."
        )
    splits_labels = settings.kind == "fantom" and bool(counts)
    before = Counter(topic.label for topic in live)
    if repeated and before.keys() - {None} == {*taken, *counts}:
        settings = settings.model_copy(update={"topics": None, "unlabelled_topics": None})
    unlabelled = settings.unlabelled_topics

    if settings.topics is not None:
        spare = settings.topics - required - (unlabelled or 0)
        if spare < 0:
            raise InvalidInput(
                f"--topics {settings.topics} is too few: the labels and seeds need {required}"
                + (f", and --unlabelled-topics {unlabelled} more." if unlabelled else "."),
                field="topics",
            )
        if not splits_labels:
            unlabelled = settings.topics - required
        for _ in range(spare if splits_labels else 0):
            counts[max(counts, key=lambda label: sizes[label] / counts[label])] += 1
    else:
        if splits_labels:
            has_authors = settings.preset == "default" and any(d.authors for d in documents)
            for label in counts:
                by_size = min(sizes[label] // _DOCUMENTS_PER_TOPIC, _MAX_PER_LABEL)
                counts[label] = before[label] or max(by_size * has_authors, 1)
        if unlabelled is None:
            unlabelled = _default_unlabelled(settings, required, len(documents))
            if live and bool(required) == (before[None] < len(live)):
                unlabelled = before[None]

    topics = [*seeded, *(Topic(label=label) for label in counts for _ in range(counts[label]))]
    return topics + [Topic()] * max(unlabelled or 0, 2 - len(topics))


def _match_label_case(seeded: Sequence[Topic], labels: Collection[str]) -> list[Topic]:
    """Seeds for "billing" are for the corpus's "Billing"."""
    names = {topic.name for topic in seeded}
    free = {label.casefold(): label for label in labels if label not in names}
    spelt = (t.name if t.name in labels else free.pop(t.name.casefold(), t.name) for t in seeded)
    return [
        topic if name == topic.name else topic.model_copy(update={"name": name, "label": name})
        for topic, name in zip(seeded, spelt, strict=True)
    ]


def _default_unlabelled(settings: TrainSettings, labelled: int, document_count: int) -> int:
    if not labelled:
        return min(round((document_count / 8) ** 0.5), 20)
    return 1 if settings.kind == "s2vntm" else 0
