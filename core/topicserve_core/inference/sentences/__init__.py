"""What CTM reads beside terms: the vector that a pretrained encoder gives a text."""
