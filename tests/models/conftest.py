"""Keeps the search for doctests from importing what must run in a process of its own."""

collect_ignore_glob = ["check_*.py"]
