"""Only for old pickles, which name `transom.chunked.tiling.tiled`."""
