"""The pretrained sentence encoder that CTM reads: its export, and its vectors."""
