"""The server's processes and ports."""
