from transom.tiling import tiled as tiled
