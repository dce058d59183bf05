"""Keeps the search for doctests from importing what needs a GPU or the interpreter."""

collect_ignore_glob = ["on_*.py"]
