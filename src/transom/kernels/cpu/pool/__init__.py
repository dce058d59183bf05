"""Pooling, pooling with indices, and unpooling."""
