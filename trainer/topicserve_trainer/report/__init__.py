"""One HTML page that shows what a version learned. Each module works out one of its sections."""
