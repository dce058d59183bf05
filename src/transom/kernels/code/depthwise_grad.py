"""The kernel gradient with a group in each lane, for groups of one or two channels."""

from transom.kernels.code.kernel_grad import gradient_kernel
from transom.kernels.code.machine import linked

depthwise_grad = gradient_kernel(linked("lanewise"))
