"""Iterators for the frameworks. Importing one of them imports its framework."""
