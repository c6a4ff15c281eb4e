"""A fine-tune's edits, and how they change a version's topics."""
