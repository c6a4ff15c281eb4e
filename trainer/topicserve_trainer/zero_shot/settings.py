"""What the user chooses when labelling."""

from collections.abc import Sequence
from typing import Annotated

from pydantic import Field

from topicserve_core.corpus import clean_name, clean_names
from topicserve_core.errors import InvalidInput, near_matches, quoted
from topicserve_core.record import Record

DEFAULT_TEMPLATE = "This text is about {}."


class LabelSettings(Record):
    """All that decides the output. A run resumes only with settings that give the same scores."""

    # Each label, with the sentence that is true of a document that has it.
    hypotheses: dict[str, str]
    model: str = "facebook/bart-large-mnli"
    multi_label: bool = False
    min_confidence: Annotated[float, Field(ge=0, le=1)] = 0.5
    max_chunks: Annotated[int, Field(ge=1)] = 4
    sample: Annotated[int, Field(ge=1)] | None = None
    random_seed: Annotated[int, Field(ge=0)] = 0


def write_hypotheses(
    labels: Sequence[str], descriptions: Sequence[str] = (), template: str = DEFAULT_TEMPLATE
) -> dict[str, str]:
    """descriptions: each is LABEL=WORDS, and its words stand for the label in the template."""
    if "{}" not in template:
        raise InvalidInput(f"--template needs {{}} where the label goes: {DEFAULT_TEMPLATE!r}.")
    subjects = {label: label.replace("_", " ") for label in clean_names(labels)}
    for description in descriptions:
        label, _, words = map(clean_name, description.rpartition("="))
        if not (label and words):
            raise InvalidInput(f"--describe {quoted(description)} should be LABEL=WORDS.")
        if label not in subjects:
            raise InvalidInput(
                f"--describe names {quoted(label)}, which is not in --labels.",
                suggestions=near_matches(label, subjects),
            )
        subjects[label] = words
    return {label: template.replace("{}", subject) for label, subject in subjects.items()}
