"""From documents to the matrices that a model trains on. Needs no torch."""
