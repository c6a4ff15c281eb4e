"""Makes users' text safe to show on a terminal."""

import re

# C0 and C1 controls but for tab and line feed, line separators, bidi embeddings, overrides and
# isolates, and the surrogates that stand for a file name's undecodable bytes.
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def escape_controls(text: str) -> str:
    r"""Each is spelled out, as `\x1b`, so that it cannot move the cursor or reorder a line."""
    return _CONTROLS.sub(lambda match: ascii(match[0])[1:-1], text)
