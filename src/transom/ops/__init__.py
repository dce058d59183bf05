"""The public operations: check, bring to the canonical form, run, and restore the layout."""
