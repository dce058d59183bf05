"""Convolution, its two adjoints, and separable filters."""

from collections.abc import Sequence
from typing import Any

from transom.backends import backend_of, companion
from transom.geometry.arguments import Ints
from transom.geometry.padding import Padding, PadMode
from transom.ops.canonical import ArrayT
from transom.ops.executable import apply
from transom.ops.wrappers import underlying, wrappable
from transom.spec.dtypes import dtype_name
from transom.spec.operations import CONV, CONV_KERNEL_GRAD, CONV_TRANSPOSE, SEPARABLE
from transom.spec.plan_separable import each_array, operand_spec, window_of


@wrappable
def conv(
    x: ArrayT,
    kernel: Any,
    *,
    layout: str,
    kernel_layout: str | None = None,
    stride: Ints = 1,
    dilation: Ints = 1,
    padding: Padding = "valid",
    pad_mode: PadMode = "constant",
    groups: int = 1,
    bias: Any = None,
    algorithm: str = "auto",
    dtype: Any = None,
) -> ArrayT:
    """Cross-correlate `x` with `kernel`, as every framework's convolution does.

    Args:
        x: The input.
        kernel: An array of the library of `x`, or of NumPy.
        layout: One letter an axis, such as "NHWC". The result has the same layout.
        kernel_layout: I for the input channels of one group, O for all output channels, and the
            spatial letters. The default is "HWIO" for channels last, "OIHW" for channels
            elsewhere and "HW" for none. A leading N or "..." is a batch of kernels, broadcast
            against the batch axes of `x`.
        stride: Step between windows.
        dilation: Step between the taps of a window.
        padding: An integer; an integer or `(low, high)` pair per axis, where negative crops; or
            "valid", "same", "same_lower", "full" or "causal".
        pad_mode: "constant", "reflect", "symmetric", "edge" or "wrap", as in `numpy.pad`; or one
            of them for each spatial axis.
        groups: The number of contiguous blocks of channels that are convolved separately.
        bias: One value for each output channel, or a scalar.
        algorithm: "auto", "native", "direct" (plain sums of products), "im2row", "winograd"
            (F(4x4, 3x3) on the CPU kernels) or "fft", which "auto" takes for large filters on NumPy
            arrays. One that cannot serve the call raises a `ValueError`.
        dtype: Converts the result: to an integer by rounding half to even and then saturating,
            with 0 for a NaN. It does not change the precision of the sums.

    Examples:
        >>> tr.conv(np.array([1.0, 2, 4, 8]), np.array([-1.0, 1]), layout="W")
        array([1., 2., 4.])
    """
    settings = layout, kernel_layout, stride, dilation, padding, pad_mode, None, groups, algorithm
    return apply(CONV, (x, kernel, bias), (*settings, dtype_name(dtype)))


@wrappable
def conv_separable(
    x: ArrayT,
    taps: Sequence[Any],
    *,
    layout: str,
    stride: Ints = 1,
    dilation: Ints = 1,
    padding: Padding = "valid",
    pad_mode: PadMode = "constant",
    dtype: Any = None,
) -> ArrayT:
    """Cross-correlate each channel of `x` with the outer product of some vectors.

    The work grows with the sum of their lengths, where that of `conv` grows with the product.
    The other arguments, and the result's dtype, are those of `conv`.

    Args:
        taps: For each spatial axis a vector, of the library of `x` or of NumPy, or else `None`,
            which is a single tap of 1.

    Examples:
        >>> image = np.array([[0, 0, 90, 90]] * 3, "uint8")
        >>> tr.conv_separable(image, [[1, 2, 1], [-1, 0, 1]], layout="HW", dtype="int16")
        array([[360, 360]], dtype=int16)
    """
    b, x = backend_of("x", x)
    taps = each_array(lambda name, each: companion(b, name, underlying(name, each)), "taps", taps)
    shapes, joint = operand_spec(b, lambda _, each: (b.shape(each), b.dtype(each)), "taps", taps)
    window = window_of(shapes)
    vectors = [b.cast(b.arange(1) + 1 if each is None else each, joint) for each in taps]
    settings = window, layout, stride, dilation, padding, pad_mode, dtype_name(dtype)
    return apply(SEPARABLE, (x, b.concat(vectors, 0)), settings)


@wrappable
def conv_transpose(
    x: ArrayT,
    kernel: Any,
    *,
    layout: str,
    kernel_layout: str | None = None,
    stride: Ints = 1,
    dilation: Ints = 1,
    padding: Padding = "valid",
    pad_mode: PadMode = "constant",
    output_size: Ints | None = None,
    groups: int = 1,
    bias: Any = None,
    algorithm: str = "auto",
) -> ArrayT:
    """The adjoint of `conv` with the same kernel and arguments, for an input of `output_size`.

    Args:
        kernel_layout: I for all channels of this `x`, O for the result's in one group. The default
            is "HWOI" for channels last and "IOHW" for channels elsewhere.
        padding: The forward convolution's, so it crops the full result of
            `(n - 1) * stride + extent` elements, and a negative value appends zeros.
        pad_mode: The forward convolution's. Under any but "constant", what the padding crops is
            added to the elements that it repeats.
        output_size: The result's spatial sizes, which `conv` must map to those of `x`. By default
            `n * stride` for "same" and "same_lower", else what the crop leaves.
        algorithm: "auto", "native", "direct" (plain sums of products), "dilation" (interleave
            zeros, then convolve), "subkernels" (a convolution for each output phase) or
            "subkernel_matrix" (all phases in one).

    Examples:
        >>> tr.conv_transpose(np.array([1.0, 10]), np.array([1.0, 2, 3]), layout="W", stride=2)
        array([ 1.,  2., 13., 20., 30.])
    """
    settings = layout, kernel_layout, stride, dilation, padding, pad_mode, output_size, groups
    return apply(CONV_TRANSPOSE, (x, kernel, bias), (*settings, algorithm, None))


@wrappable
def conv_kernel_grad(
    x: ArrayT,
    grad: Any,
    window: Ints,
    *,
    layout: str,
    kernel_layout: str | None = None,
    stride: Ints = 1,
    dilation: Ints = 1,
    padding: Padding = "valid",
    pad_mode: PadMode = "constant",
    groups: int = 1,
    per_example: bool = False,
) -> ArrayT:
    """The gradient of `conv` with respect to its kernel, in `kernel_layout`.

    The other arguments are those that `conv` was given.

    Args:
        grad: The gradient with respect to the convolution's result, in `layout`.
        window: The kernel's spatial sizes.
        per_example: Keep the batch axes of `x` in front, rather than sum over them. A
            `kernel_layout` with a leading N or "..." does so too.

    Examples:
        >>> tr.conv_kernel_grad(np.array([1.0, 2, 4]), np.array([1.0, 10]), 2, layout="W")
        array([21., 42.])
    """
    settings = layout, kernel_layout, stride, dilation, padding, pad_mode, groups, per_example
    return apply(CONV_KERNEL_GRAD, (x, grad), (window, *settings))
