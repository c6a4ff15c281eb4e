"""The quality benchmark: the papers' tables on our data, beside other methods."""
