"""What a fine-tune is asked to change, and what it reports. FineTuneRequest describes each edit."""

from topicserve_core.manifest import Assessment
from topicserve_core.record import Record

TopicKeywords = tuple[tuple[str, tuple[str, ...]], ...]


class Edits(Record):
    """Every edit but the documents, which travel as segments. Topics go by name, label or id."""

    add_keywords: TopicKeywords = ()
    remove_keywords: TopicKeywords = ()
    ban_keywords: TopicKeywords = ()
    add_topics: TopicKeywords = ()
    # (topic, its new name) and (topic, the topic that it joins)
    rename_topics: tuple[tuple[str, str], ...] = ()
    merge_topics: tuple[tuple[str, str], ...] = ()
    remove_topics: tuple[str, ...] = ()
    remove_documents: tuple[str, ...] = ()
    # Ids, so that no job record holds the name of someone who asked to be removed.
    remove_authors: tuple[str, ...] = ()
    # The ids that each name meant when the request was checked, in case an earlier job renames it.
    resolved_ids: dict[str, tuple[int, ...]] = {}

    def removals(self) -> "Edits":
        return Edits(remove_documents=self.remove_documents, remove_authors=self.remove_authors)

    def kinds(self) -> set[str]:
        """The fields that ask for something."""
        return {name for name, value in self if value} - {"resolved_ids"}


class FineTuneResult(Assessment):
    """JobResult in jobs.proto describes each field."""

    version: int
    base_version: int
    live: bool
