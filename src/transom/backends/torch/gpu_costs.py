"""Where a Triton kernel beats PyTorch on a GPU. Shapes and settings alone decide it."""

from transom.backends.torch.context import Context
from transom.spec.call import Call


def gains(context: Context, call: Call, dtype: str) -> bool:
    return False


def products_gain(context: Context, call: Call) -> bool:
    return False
