"""Arrays that are worked on in parts: Dask arrays in `lazy/`, and `tiled` in `tiling/`."""

__all__: list[str] = []
