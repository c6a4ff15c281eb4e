"""A model's topics: how many, their ids, and their words and names."""
