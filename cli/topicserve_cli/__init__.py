"""The topicserve command."""
