"""Runs plans ahead of their consumer."""
