"""Whole programs. Without this file, the package `examples` of Opacus would hide them."""
