"""Group and instance norms, for the chains of a compiled model."""
