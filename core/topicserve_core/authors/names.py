"""When two spellings are one author, and the id that they share."""

import hashlib
import re
import unicodedata

ID = re.compile("[0-9a-f]{16}")
# Soft hyphens, zero-width spaces and direction marks come along when a name is pasted.
_INVISIBLE = re.compile("[\u00ad\u200b\u200e\u200f\u2060\ufeff]")
# Typeset hyphens and apostrophes, which nobody can tell from typed ones.
_TYPED = str.maketrans("\u2010\u2013\u2018\u2019\u02bc", "--'''")
_PUNCTUATION = re.compile("[ .,'-]")
_ACCENTS = re.compile("[\u0300-\u036f]")
# Letters that Unicode does not split into a base and an accent.
_PLAIN_LETTERS = str.maketrans("øłđðıħ", "olddih")


def name_key(name: str) -> str:
    """Fold case, spacing and Unicode form. Accents stay, since they tell people apart."""
    if not name.isascii():
        name = unicodedata.normalize("NFKD", _INVISIBLE.sub("", name))
        name = unicodedata.normalize("NFKC", name.casefold()).translate(_TYPED)
    key = " ".join(name.casefold().split())
    for mark in ".,-":
        if mark in key:
            key = key.replace(f" {mark}", mark).replace(f"{mark} ", mark)
    return key


def author_id(name: str) -> str:
    """The id of the author with this name, in every version of every model."""
    return _digest(name_key(name))


def as_author_id(name_or_id: str) -> str:
    return name_or_id if ID.fullmatch(name_or_id) else author_id(name_or_id)


def loose_id(name: str) -> str:
    """The same for names that differ only in accents, punctuation or a `Last, First` order."""
    last, _, first = search_key(name).partition(",")
    return _digest(_PUNCTUATION.sub("", first + last))


def search_key(name: str) -> str:
    """Fold accents as well, for searching."""
    key = name_key(name)
    if key.isascii():
        return key
    return _ACCENTS.sub("", unicodedata.normalize("NFD", key)).translate(_PLAIN_LETTERS)


def _digest(key: str) -> str:
    return hashlib.blake2b(key.encode(), digest_size=8).hexdigest()
