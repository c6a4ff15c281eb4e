"""The RPC handlers."""
