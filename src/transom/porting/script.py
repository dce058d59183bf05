"""Finds the steps that compute an operation exactly in a target library.

The library's own call is tried first. What it cannot express is peeled off into steps around it:
padding, cropping, a divisor, dilation or groups.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from math import inf, prod
from typing import Any

from transom.conventions.operation import Arguments, OperationSpec, Shapes, image_layout
from transom.geometry.axis import Axis
from transom.geometry.layout import Layout
from transom.geometry.padding import PAD_MODES, Pair, read_modes, source_index
from transom.geometry.patch_layout import PatchLayout
from transom.geometry.sizes import known
from transom.geometry.window import Window
from transom.porting.dialects import DIALECTS, returning
from transom.porting.spelling import indent, literal

#: The most padding, on one side, that is written out as a list of indices.
_MOST_INDICES = 1024


class Script:
    """The statements, each assigning `x`, that compute `operation`.

    Attributes:
        native: The operation that is left to the library's own call, if there is such a call.
        arguments: That call's arguments.
        periods: For each axis, the steps stay right if the input's size differs from the given one
            by a multiple of this. So 1 allows any size, and 0 the given size alone.
        least: For each axis, the least input size that the steps can pad.
        first_spatial: The index of the first spatial axis of `x`.
    """

    def __init__(self, target: str, operation: OperationSpec, shapes: Shapes) -> None:
        self.dialect, self.target, self.shapes = DIALECTS[target], target, shapes
        self.steps: list[str] = []
        self.native: OperationSpec | None = None
        self.arguments: Arguments = {}
        self.periods = [0 if operation.output_size else 1] * shapes.rank
        self.least = [0] * shapes.rank
        self.first_spatial = 2 if self.dialect.convention.CHANNELS_FIRST else 1
        operation = replace(operation, output_size=None)
        if operation.op.startswith("conv"):
            self._convolution(operation)
        elif not self._call(operation):
            (self._mean if operation.op == "avg_pool" else self._padded)(operation)

    # Operations

    def _convolution(self, operation: OperationSpec) -> None:
        if operation.depthwise and not self.dialect.has_depthwise(operation):
            grouped = self.dialect.reshape("kernel", list(map(literal, self.shapes.kernel)))
            self.steps.append(f"kernel = {grouped}")
            operation = replace(operation, depthwise=False)
        if operation.dilated and not self.dialect.has_dilation(operation):
            operation = self._spread_kernel(operation)
        if operation.op == "conv_transpose":
            self._transposed(operation)
        elif not self._call(operation):
            self._padded(operation)

    def _transposed(self, operation: OperationSpec) -> None:
        if operation.pad_mode != "constant" and "pad_mode" not in self.dialect.extras:
            raise ValueError(
                f"target={self.target!r} has no transposed convolution with "
                f"pad_mode={operation.pad_mode!r}. Call transom.conv_transpose on its arrays."
            )
        if self.target == "tensorflow":
            self._fix_sizes("TensorFlow's transposed convolution takes the result's shape")
        crop = operation.pads or ()
        even = [(max(min(pair), 0),) * 2 for pair in crop]
        for inner in (crop, even, [(0, 0)] * len(crop)):
            if self._call(_with_window(operation, padding=tuple(inner))):
                self._pad_or_crop([(a - low, b - high) for (low, high), (a, b) in zip(crop, inner)])
                return
        raise self._no_such_call(operation)

    def _padded(self, operation: OperationSpec) -> None:
        """A convolution, maximum or patches whose padding the library's call does not take."""
        axes = self._bind(operation)
        if self._call_equivalent(operation, axes):
            return
        pads, overhang = _pads(axes)
        if operation.op == "max_pool":
            self._pad_with_overhang(pads, overhang, -inf)
        else:
            modes = read_modes(operation.pad_mode, operation.rank)
            for mode in dict.fromkeys(modes):
                own = [pair if each == mode else (0, 0) for pair, each in zip(pads, modes)]
                if mode == "constant":
                    self._pad_or_crop(own, operation.pad_value)
                else:
                    self._repeat_edges(own, mode)
        self._unpadded(operation)

    def _mean(self, operation: OperationSpec) -> None:
        taps = prod(operation.window.shape)
        counted = replace(operation, count_padding=True)
        if operation.divisor is not None:
            whole = _whole_pads(self._bind(operation))
            rest = replace(_with_window(counted, padding=whole, ceil=False), divisor=None)
            if not self._call(replace(rest, count_padding=rest.padded)):
                self._pad_or_crop(whole)
                self._unpadded(rest)
            self._assign(self.dialect.scale("x", taps, operation.divisor))
            return

        # To leave the padding out, count it, and divide by the same mean of an array of ones.
        start = len(self.steps)
        if not operation.count_padding and self._call(counted):
            self._divide_by_ones(start, operation)
            return
        axes = self._bind(operation)
        if self._call_equivalent(operation, axes):
            return
        pads, overhang = _pads(axes)
        if operation.count_padding or max(map(max, pads)) <= 0:
            self._pad_or_crop(pads)
            pads, start = [(0, 0)] * len(pads), len(self.steps)
        self._pad_with_overhang(pads, overhang, 0)
        divides = len(self.steps) > start
        self._unpadded(operation)
        if divides:
            self._divide_by_ones(start, operation)

    def _unpadded(self, operation: OperationSpec) -> None:
        """The operation on an `x` that has its padding already."""
        bare = OperationSpec(
            operation.op,
            replace(operation.window, padding=((0, 0),) * operation.rank, ceil=False),
            groups=operation.groups,
            depthwise=operation.depthwise,
            patch_layout=operation.patch_layout,
        )
        # These cut patches by a convolution, whose zero taps spread inf or NaN from the padding.
        spoiled = self.target in ("jax", "keras") and not abs(operation.pad_value) < inf
        unsized = replace(self.shapes, sizes=(None,) * operation.rank)
        if not (spoiled and operation.op == "patches") and self._call(bare, unsized):
            return
        if operation.op == "conv":
            raise self._no_such_call(operation)
        # The library has no such call, so stack a slice for each tap, one axis at a time.
        window = operation.window
        for i, (extent, stride) in enumerate(zip(window.extent, window.stride)):
            cut = ("j", self.dialect.stop(f"j - {extent - 1}"), stride)
            loop = f"for j in range(0, {extent}, {window.dilation[i]})"
            tap = self.dialect.slice("x", {self.first_spatial + i: cut})
            self._assign(self.dialect.stack(tap, loop))
            if operation.op != "patches":
                self._assign(self.dialect.reduce("x", "max" if "max" in operation.op else "mean"))
        if operation.op == "patches":
            layout = image_layout(operation.rank, self.dialect.convention.CHANNELS_FIRST)
            self._rearrange(layout + self.shapes.letters.lower(), operation)

    # The library's own call

    def _call(self, operation: OperationSpec, shapes: Shapes | None = None) -> bool:
        """Add the library's call for the whole of `operation`, if it has one."""
        dialect, extras = self.dialect, self.dialect.extras
        needs = {
            "pad_mode": operation.pad_mode != "constant",
            "pad_value": operation.pad_value != 0,
            "divisor": operation.divisor is not None,
        }
        if any(needed and name not in extras for name, needed in needs.items()):
            return False
        apart = operation.groups > 1 and not dialect.has_groups(operation)
        native = replace(operation, groups=1) if apart else operation
        arguments = dialect.convention.write(native, shapes or self.shapes)
        if arguments is None:
            return False
        self.native, self.arguments = native, arguments
        if apart:
            parts = [dialect.split(name, operation.groups) for name in ("x", "kernel")]
            step = f"parts.append({dialect.call(native, arguments, 'group', 'weights')})"
            self.steps += ["parts = []", f"for group, weights in zip({', '.join(parts)}):"]
            self.steps += indent([step])
            self._assign(dialect.join("parts"))
        elif operation.op == "patches" and "patch_layout" not in extras:
            self._patches(operation, dialect.call(native, arguments, "x"))
        else:
            operands = ["x", "kernel"] if operation.op.startswith("conv") else ["x"]
            self._assign(dialect.call(native, arguments, *operands))
        return True

    def _call_equivalent(self, operation: OperationSpec, axes: Sequence[Axis]) -> bool:
        """Add a call whose padding differs, but places the same windows at the sizes of `axes`."""
        unknown = [None] * operation.rank
        free = operation.window.bind(unknown)
        for window in _other_paddings(operation.window, axes):
            if window.ceil and not operation.op.endswith("pool"):
                continue
            try:
                others = window.bind([axis.size for axis in axes])
            except ValueError:
                continue  # It leaves no window at all.
            same = all(_same_windows(a, b, operation.count_padding) for a, b in zip(axes, others))
            # Where the steps must serve every size, agreeing at one of them is not enough.
            fixed = all(
                period != 1 or a.stride == 1 or (a.pad, a.ceil) == (b.pad, b.ceil)
                for period, a, b in zip(self.periods, free, window.bind(unknown))
            )
            if same and fixed and self._call(replace(operation, window=window)):
                return True
        return False

    def _no_such_call(self, operation: OperationSpec) -> ValueError:
        return ValueError(
            f"target={self.target!r} has no {operation.op} over {operation.rank} spatial axes. "
            f"Call transom.{operation.op} on its arrays, which takes any rank."
        )

    # Sizes

    def _bind(self, operation: OperationSpec) -> tuple[Axis, ...]:
        """Bind the window, noting on which axes the padding depends on the input's size."""
        window, sizes = operation.window, []
        for i, axis in enumerate(window.bind([None] * operation.rank)):
            size = self.shapes.sizes[i]
            if not known(*axis.pad) or (window.ceil and axis.stride > 1):
                if size is None:
                    cause = "Rounding the window count up" if window.ceil else "'same' padding"
                    raise self._needs_size(f"{cause} with a stride of {axis.stride} depends on it")
                self.periods[i] = axis.stride
            # Where the size does not matter, any that has a window will do.
            sizes.append(size or axis.extent + abs(axis.pad[0]) + abs(axis.pad[1]))
        return window.bind(sizes)

    def _fix_sizes(self, cause: str) -> None:
        if not known(*self.shapes.sizes):
            raise self._needs_size(cause)
        self.periods = [0] * self.shapes.rank

    def _needs_size(self, cause: str) -> ValueError:
        return ValueError(
            f"An exact translation to {self.target} needs the input's size. {cause}. "
            "Give input_shape, with every spatial size."
        )

    # Steps around the call

    def _assign(self, expression: str) -> None:
        self.steps.append(f"x = {expression}")

    def _every_axis(self, pads: Sequence[Pair]) -> list[Pair]:
        """The added elements of spatial padding, for all of the axes of `x`."""
        added = [(max(low, 0), max(high, 0)) for low, high in pads]
        return [(0, 0)] * self.first_spatial + added + [(0, 0)] * (2 - self.first_spatial)

    def _pad_or_crop(self, pads: Sequence[Pair], value: float = 0, mode: str = "") -> None:
        """Pad the spatial axes, then crop where a width is negative."""
        if max(map(max, pads)) > 0:
            self._assign(self.dialect.pad("x", self._every_axis(pads), value, mode))
        cuts = {
            axis: (str(max(-low, 0)), str(high) if high < 0 else "", 1)
            for axis, (low, high) in enumerate(pads, self.first_spatial)
            if min(low, high) < 0
        }
        if cuts:
            self._assign(self.dialect.slice("x", cuts))

    def _pad_with_overhang(
        self, pads: Sequence[Pair], overhang: Sequence[int], value: float
    ) -> None:
        """Add the overhang with the padding, but after any crop, which it would otherwise undo."""
        late = [more if high < 0 else 0 for (_, high), more in zip(pads, overhang)]
        self._pad_or_crop([(a, b + m - n) for (a, b), m, n in zip(pads, overhang, late)], value)
        self._pad_or_crop([(0, more) for more in late], value)

    def _repeat_edges(self, pads: Sequence[Pair], mode: str) -> None:
        """Pad with the input's own elements."""
        sizes, name = self.shapes.sizes, self.dialect.pad_modes.get(mode)
        if name and self.dialect.pads_any_width:
            self._pad_or_crop(pads, mode=name)
            return
        once = all(size is None or max(pair) < size for size, pair in zip(sizes, pads))
        if name and once and len(pads) <= 3:
            self.least = [max(least, max(pair) + 1) for least, pair in zip(self.least, pads)]
            self._pad_or_crop(pads, mode=name)
            return
        self._fix_sizes("This kind of padding becomes a list of indices there")
        if max(map(max, pads)) > _MOST_INDICES:
            raise ValueError(
                f"Padding by {list(pads)} with the input's own elements needs too long a list of "
                f"indices in {self.target}. Pad by at most {_MOST_INDICES}, or call Transom on its "
                "arrays."
            )
        for axis, (size, (low, high)) in enumerate(zip(sizes, pads), self.first_spatial):
            before, after = [
                [literal(source_index(place, size, PAD_MODES.index(mode))) for place in side]
                for side in (range(-low, 0), range(size, size + high))
            ]
            if before or after:
                indices = ", ".join([*before, f"*range({size})", *after])
                self._assign(self.dialect.take("x", f"[{indices}]", axis))
        self._pad_or_crop([(min(low, 0), min(high, 0)) for low, high in pads])

    def _spread_kernel(self, operation: OperationSpec) -> OperationSpec:
        """Put zeros between a channels-last kernel's taps, in place of dilation."""
        window = operation.window
        zero = [(0, int(d > 1)) for d in window.dilation] + [(0, 0)] * 2
        self.steps.append(f"kernel = {self.dialect.pad('kernel', zero)}")
        for axis, (k, d, extent) in enumerate(zip(window.shape, window.dilation, window.extent)):
            if d > 1:
                taps = f"[{k} if j % {d} else j // {d} for j in range({extent})]"
                self.steps.append(f"kernel = {self.dialect.take('kernel', taps, axis)}")
        return _with_window(operation, shape=window.extent, dilation=(1,) * operation.rank)

    def _divide_by_ones(self, start: int, operation: OperationSpec) -> None:
        """Make a function of the steps from `start` on, and divide by what it gives for ones."""
        self.steps[start:] = ["", "def pool(x):", *indent(returning(self.steps[start:])), ""]
        share = f"pool({self.dialect.ones_like('x')})"
        if not _every_window_reads(operation):
            share = self.dialect.at_least(share, 0.5 / prod(operation.window.shape))
        self._assign(self.dialect.divide("pool(x)", share))

    # The order of patches

    def _patches(self, operation: OperationSpec, expression: str) -> None:
        """Call the library's patches, then give them the source's layout."""
        own = _axes_of(self.dialect.convention.patch_layout(operation.rank), operation.rank)
        if own == _axes_of(operation.patch_layout, operation.rank):
            self._assign(expression)
            return
        window, letters = operation.window, self.shapes.letters
        size = {letter.lower(): str(k) for letter, k in zip(letters, window.shape)}
        if letters in own:
            for i, pair in enumerate(operation.pads or ()):
                room = f"x.shape[{self.first_spatial + i}] + {sum(pair)} - {window.extent[i]}"
                size[letters[i]] = f"count_{letters[i].lower()}"
                self.steps.append(f"{size[letters[i]]} = ({room}) // {window.stride[i]} + 1")
        for axis, group in enumerate(own):
            if "C" in group:
                size["C"] = f"n[{axis}] // {prod(window.shape)}"
            elif len(group) == 1:
                size[group] = f"n[{axis}]"
        self._assign(expression)
        self.steps.append(f"n = {self.dialect.shape('x')}")
        self._assign(self.dialect.reshape("x", [size[letter] for letter in "".join(own)]))
        self._rearrange("".join(own), operation)

    def _rearrange(self, letters: str, operation: OperationSpec) -> None:
        """Bring patches from one axis for each of `letters` to the operation's layout."""
        wanted = _axes_of(operation.patch_layout, operation.rank)
        order = "".join(wanted)
        if order != letters:
            self._assign(self.dialect.permute("x", [letters.index(letter) for letter in order]))
        if len(wanted) < len(order):
            runs = [range(order.index(group), order.index(group) + len(group)) for group in wanted]
            self.steps += self.dialect.merge(runs)


def _with_window(operation: OperationSpec, **changes: Any) -> OperationSpec:
    return replace(operation, window=replace(operation.window, **changes))


def _axes_of(patch_layout: str, rank: int) -> list[str]:
    """The letters of each axis of a patch layout."""
    layout = Layout.of(image_layout(rank, True), rank + 2)
    return ["".join(group) for group in PatchLayout.of(patch_layout, layout).groups]


def _pads(axes: Sequence[Axis]) -> tuple[list[Pair], list[int]]:
    """The padding and the overhang that give the axes' windows without `ceil`."""
    pads = []
    for axis in axes:
        low, high = axis.pad
        if axis.ceil and high > 0:
            # `ceil` drops a window that would lie in the padding alone.
            high = min(high, max(axis.reach - axis.size - low, 0))
        pads.append((low, high))
    return pads, [axis.overhang for axis in axes]


def _whole_pads(axes: Sequence[Axis]) -> tuple[Pair, ...]:
    """The padding with the overhang added to its high side."""
    return tuple([(low, high + more) for (low, high), more in zip(*_pads(axes))])


def _other_paddings(window: Window, axes: Sequence[Axis]) -> Iterator[Window]:
    whole = _whole_pads(axes)
    even = tuple([(low, low) for low, _ in whole])
    for padding in (whole, even, "same"):
        yield replace(window, padding=padding, ceil=False)
    yield replace(window, padding=even, ceil=True)


def _same_windows(a: Axis, b: Axis, count_padding: bool) -> bool:
    """Whether two axes' windows hold the same elements, and count the same ones."""

    def ends(axis: Axis) -> tuple[int, ...]:
        last = axis.reach - axis.pad[0]
        counted = min(last, axis.size + axis.pad[1]) if count_padding else 0
        return axis.pad[0], last, min(last, axis.kept[1]), counted

    return ends(a) == ends(b)


def _every_window_reads(operation: OperationSpec) -> bool:
    """Whether each window is sure to hold an input element."""
    limits = [k - 1 for k in operation.window.shape]
    return not operation.dilated and (operation.pads is None or operation.pads_within(limits))
