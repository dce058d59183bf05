"""Whole models on the kernels."""
