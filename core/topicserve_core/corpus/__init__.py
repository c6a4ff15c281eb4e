"""Documents, and reading them from the files that people have.

A format's module turns a file into rows, `columns` says what each column is for, and `reader`
makes a document of each row. Each format imports its library only when it is used.
"""

from topicserve_core.corpus.document import Document, clean_name, clean_names
from topicserve_core.corpus.options import ReadOptions
from topicserve_core.corpus.reader import read_corpus

__all__ = ["Document", "ReadOptions", "clean_name", "clean_names", "read_corpus"]
