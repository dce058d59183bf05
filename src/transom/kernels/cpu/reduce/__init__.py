"""Reductions of windows that overlap, on a tile that is packed with its padding."""
