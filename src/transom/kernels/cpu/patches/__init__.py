"""Patches and fold."""
