"""Beyond the headline sizes: a whole network, channels-first, other ranks, batch 1, odd sizes."""

from functools import partial

from .. import contests
from ..contests import conv, pool
from ..rows import Contest, Runner, compare, normal

#: Channels-first may take 1.3 times as long as channels-last.
NEARLY = 1 / 1.3

conv_first = partial(conv, channels_first=True)
MAPS = (8, 56, 56, 64)


def resnet18(batch: int) -> Contest:
    from examples.resnet18 import ResNet18, download_weights

    from ..peers import pytorch_resnet

    weights, images = download_weights(), normal(batch, 224, 224, 3)
    ours = Runner(partial(ResNet18(weights), images))
    return Contest(ours, pytorch_resnet.runners(weights, images))


ROWS = [
    compare("ResNet-18, 1x224x224x3", None, resnet18, 1),
    compare("ResNet-18, 8x224x224x3", None, resnet18, 8),
    compare("channels-first 3x3, 8x56x56x64 to 64", NEARLY, conv_first, MAPS, 3, 64),
    compare(
        "channels-first 3x3, stride 2, 8x56x56x64 to 128",
        NEARLY,
        conv_first,
        MAPS,
        3,
        128,
        stride=2,
    ),
    compare("channels-first 1x1, 8x28x28x512 to 128", NEARLY, conv_first, (8, 28, 28, 512), 1, 128),
    compare(
        "channels-first depthwise 7x7, 8x56x56x96",
        NEARLY,
        conv_first,
        (8, 56, 56, 96),
        7,
        96,
        groups=96,
    ),
    compare("rank 1: conv 5, 8x4096x64 to 64", None, conv, (8, 4096, 64), 5, 64),
    compare("rank 1: conv 63, 4x160000x1 to 1", None, conv, (4, 160000, 1), 63, 1),
    compare(
        "rank 1: max_pool 4, stride 4, 8x16384x64", None, pool, "max_pool", (8, 16384, 64), 4, 4
    ),
    compare(
        "rank 3: max_pool 2x2x2, stride 2, 2x48x48x48x32",
        None,
        pool,
        "max_pool",
        (2, 48, 48, 48, 32),
        2,
        2,
    ),
    compare("batch 1: conv 3x3, 1x56x56x64 to 64", None, conv, (1, 56, 56, 64), 3, 64),
    compare("batch 1: conv 3x3, 1x7x7x512 to 512", None, conv, (1, 7, 7, 512), 3, 512),
    compare("odd sizes: conv 3x3, 5x53x59x61 to 67", None, conv, (5, 53, 59, 61), 3, 67),
    compare("odd sizes: conv 5x5, 3x101x97x19 to 21", None, conv, (3, 101, 97, 19), 5, 21),
    compare(
        "odd sizes: avg_pool 3x3, stride 2, 7x111x113x37",
        None,
        pool,
        "avg_pool",
        (7, 111, 113, 37),
        3,
        2,
    ),
    compare("conv_kernel_grad 3x3, 8x56x56x64 to 64", None, contests.conv_kernel_grad, MAPS, 3, 64),
    compare(
        "depthwise conv_kernel_grad 7x7, 8x56x56x96",
        None,
        contests.conv_kernel_grad,
        (8, 56, 56, 96),
        7,
        96,
        groups=96,
    ),
    compare("conv 3x3, 8x56x56x64 to 48", None, conv, MAPS, 3, 48),
    compare("depthwise 3x3, 8x56x56x96", None, conv, (8, 56, 56, 96), 3, 96, groups=96),
    compare(
        "max_pool with indices 3x3, stride 2, 8x112x112x64",
        None,
        contests.max_pool_with_indices,
        (8, 112, 112, 64),
        3,
        2,
    ),
]
