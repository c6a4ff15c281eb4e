"""Labels documents with a model of natural language inference (FANToM, appendix D)."""
