"""Text analysis: from text to the weighted terms that an encoder reads.

A *chunk* is a run of characters between white space. A *word* is one of spaCy's tokens of a
chunk, in lower case; punctuation counts too. A *term* is a word, or a phrase of adjacent words,
that is in the model's vocabulary.
"""
