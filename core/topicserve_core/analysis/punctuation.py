"""Counts punctuation and symbols, which spaCy strips one at a time: 30 times a letter's cost."""

import string
import unicodedata

import numpy as np

_ASCII = string.punctuation.encode()
# By code point. There is none beyond the first two planes.
_IS_PUNCTUATION = np.array([unicodedata.category(chr(i))[0] in "PS" for i in range(0x20000)])


def count_punctuation(text: str) -> int:
    if text.isascii():
        return len(text) - len(text.encode().translate(None, _ASCII))
    code_points = np.frombuffer(text.encode("utf-32-le"), np.uint32)
    return int(np.count_nonzero(_IS_PUNCTUATION.take(code_points, mode="clip")))
