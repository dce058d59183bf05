"""Convolution, its transpose and its kernel gradient."""
