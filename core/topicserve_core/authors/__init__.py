"""Authors at query time: their names, the index of their documents, and the queries on it."""
