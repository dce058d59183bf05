"""What all kernels share: the grid of tiles, and the packing of a tile's part of an array."""
