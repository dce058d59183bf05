"""The headline table: each operation on NumPy arrays beside the fastest other ways to do it."""

from functools import partial

from .. import contests
from ..contests import ONNX_RUNTIME, TENSORFLOW, TORCH, fold, patches
from ..rows import compare

max_pool = partial(contests.pool, "max_pool", peers=(TORCH, TENSORFLOW))
avg_pool = partial(contests.pool, "avg_pool", peers=(TORCH, TENSORFLOW))
conv = partial(contests.conv, peers=(TORCH, ONNX_RUNTIME))

MAPS = (8, 56, 56, 64)
LARGE_MAPS = (8, 112, 112, 64)
IMAGES = (4, 512, 512, 1)

ROWS = [
    compare("patches 3x3, 8x56x56x64, NHWC", 1.2, patches, MAPS, 3),
    compare("patches 3x3, 8x56x56x64, NCHW", 1.2, patches, MAPS, 3, channels_first=True),
    compare("fold 3x3, 8x56x56x64, NHWC", 3, fold, MAPS, 3),
    compare("fold 3x3, 8x56x56x64, NCHW", 3, fold, MAPS, 3, channels_first=True),
    compare("fold 5x5, 4x512x512x1, NHWC", 3, fold, IMAGES, 5),
    compare("fold 5x5, 4x512x512x1, NCHW", 3, fold, IMAGES, 5, channels_first=True),
    compare("max_pool 3x3, stride 2, 8x112x112x64, NHWC", 1.2, max_pool, LARGE_MAPS, 3, 2),
    compare(
        "max_pool 3x3, stride 2, 8x112x112x64, NCHW",
        5,
        contests.max_pool_channels_first,
        LARGE_MAPS,
        3,
        2,
    ),
    compare("max_pool 13x13, 8x56x56x64", 4, max_pool, MAPS, 13, 1),
    compare("avg_pool 13x13, 8x56x56x64", 3, avg_pool, MAPS, 13, 1),
    compare("adaptive_avg_pool 8x112x112x64 to 6x6", 1, contests.adaptive_avg_pool, LARGE_MAPS, 6),
    compare("conv 3x3, 8x56x56x64 to 64", 1.2, conv, MAPS, 3, 64),
    compare("conv 3x3, 8x28x28x128 to 128", 1.2, conv, (8, 28, 28, 128), 3, 128),
    compare("conv 3x3, 8x14x14x256 to 256", 1, conv, (8, 14, 14, 256), 3, 256),
    compare("conv 3x3, stride 2, 8x56x56x64 to 128", 0.9, conv, MAPS, 3, 128, stride=2),
    compare("conv 7x7, stride 2, 8x224x224x3 to 64", 1, conv, (8, 224, 224, 3), 7, 64, stride=2),
    compare("conv 1x1, 8x28x28x512 to 128", 0.9, conv, (8, 28, 28, 512), 1, 128),
    compare("conv 3x3x3, 1x32x32x32x32 to 32", 1, conv, (1, 32, 32, 32, 32), 3, 32),
    compare(
        "conv 3x3, float64, 8x56x56x64 to 64", 2.5, contests.conv, MAPS, 3, 64, dtype="float64"
    ),
    compare("depthwise 7x7, 8x56x56x96", 1, conv, (8, 56, 56, 96), 7, 96, groups=96),
    compare("one 7x7 filter, 2048x2048", 1, contests.filter_image, (2048, 2048), 7),
    compare(
        "conv_transpose 4x4, stride 2, 8x32x32x128 to 64",
        1,
        contests.conv_transpose,
        (8, 32, 32, 128),
        4,
        64,
        stride=2,
    ),
    compare(
        "a 3x3 kernel for each example, 16x32x32x64 to 64",
        1.2,
        contests.conv_per_example,
        (16, 32, 32, 64),
        3,
        64,
    ),
]
