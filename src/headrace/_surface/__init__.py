"""Derives `fn` and `ops` from the operator definitions."""
