"""Eager mode: what `headrace.experimental.dynamic` is made of."""
