"""The losses that tie S2vNTM's topics to their keywords.

word_log_probs: [topics, words]. A *group* is the keywords of one topic of the seeds file.
"""

from collections.abc import Sequence
from itertools import chain

import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor, nn

# N of section 2.4: negatives are drawn from this many of a topic's most probable words.
_CANDIDATES = 10


class KeywordGroups(nn.Module):
    def __init__(self, groups: Sequence[Sequence[Sequence[int]]]) -> None:
        """For each group, for each of its keywords, the word ids of the keyword's forms."""
        super().__init__()
        keywords = [forms for group in groups for forms in group]
        # The word ids of all forms, and whose they are: [forms], [forms, keywords].
        self.forms = nn.Buffer(torch.tensor([*chain(*keywords)]).long(), persistent=False)
        self.form_keywords = nn.Buffer(_blocks(keywords).T.float(), persistent=False)
        self.members = nn.Buffer(_blocks(groups), persistent=False)  # [groups, keywords]

    def __len__(self) -> int:
        return len(self.members)

    def log_probs(self, word_log_probs: Tensor) -> Tensor:
        """[topics, keywords]: each keyword in any of its forms."""
        return (word_log_probs[:, self.forms].exp() @ self.form_keywords + 1e-30).log()


def _blocks(parts: Sequence[Sequence[object]]) -> Tensor:
    """[parts, items]: which part each item is in, when they are laid end to end."""
    sizes = torch.tensor([len(part) for part in parts]).long()
    return torch.arange(len(parts))[:, None] == torch.repeat_interleave(sizes)


@torch.no_grad()
def match_topics(word_log_probs: Tensor, groups: KeywordGroups) -> Tensor:
    """Each group's topic: likely to use its keywords, and none of the other groups' (eq. 5).

    The paper lets two groups take one topic. Here they cannot, so that no named topic is lost.
    """
    log_probs, members = groups.log_probs(word_log_probs), groups.members
    scores = members / members.sum(dim=1, keepdim=True) @ log_probs.T
    if len(groups) > 1:
        scores -= log_probs.masked_fill(members[:, None], -torch.inf).amax(dim=2)
    _, topics = linear_sum_assignment(scores.cpu().nan_to_num(), maximize=True)
    return torch.as_tensor(topics, device=word_log_probs.device)


def keyword_loss(word_log_probs: Tensor, groups: KeywordGroups, matched: Tensor) -> Tensor:
    """Pull each group's keywords into its matched topic (eq. 3)."""
    return -groups.log_probs(word_log_probs[matched])[groups.members].sum()


def negative_loss(
    word_log_probs: Tensor,
    groups: KeywordGroups,
    matched: Tensor,
    word_embeddings: Tensor,
    background: Tensor,
    *,
    sample: bool,
) -> Tensor:
    """Push top words that are unlike any of a topic's keywords out of the topic (eq. 6).

    The paper's term has no lower bound. Here the push ends at the word's `background` level.
    """
    log_probs, words = word_log_probs[matched].topk(min(_CANDIDATES, len(background)))
    cosines = word_embeddings[words] @ word_embeddings[groups.forms].T  # [groups, top, forms]
    is_own = groups.members.float() @ groups.form_keywords.T
    chances = (1 - (cosines * is_own[:, None]).amax(dim=2)).clamp(0, 1)
    chosen = chances.bernoulli() if sample else chances
    return (chosen * (log_probs - background[words]).relu()).sum()


def self_training_loss(logits: Tensor, targets: Tensor, has_label: Tensor) -> Tensor:
    """Cross-entropy against the teacher's logits, over all topics and over the labelled ones.

    The second part keeps the labels' ranking for a document that an unseeded topic wins.
    """
    loss = nn.functional.cross_entropy
    overall = loss(logits, targets.softmax(dim=1), reduction="none")
    if not has_label.any():
        return overall
    named = loss(logits[:, has_label], targets[:, has_label].softmax(dim=1), reduction="none")
    return (overall + named) / 2
