import tensorflow as tf

asarray = tf.constant


def draw(op, d):
    if op == "patches":
        d.start([2, 2, 3])
    padding = d.choice(["SAME", "SAME", "VALID"])
    if d.rank == 3 and padding == "SAME" and d.leaves_gaps():
        return None  # Its 3-D operations crop the input.
    if d.rank == 2 and op in ("conv", "conv_transpose", "max_pool") and d.random() < 0.3:
        padding = [[0, 0], *map(list, d.pairs(0, 3)), [0, 0]]
    if padding != "SAME" and any(n < e for n, e in zip(d.sizes, d.extent)):
        return None  # conv2d may return the input's shape.
    strides, dilations = [1, *d.stride, 1], [1, *d.dilation, 1]
    settings = {"strides": strides, "padding": padding}
    if op == "conv":
        groups = d.groups if d.rank < 3 else 1
        if d.rank == 1:
            settings["stride"] = settings.pop("strides")
        kernel = d.array(*d.window, 2, 3 * groups)
        return d.image(2 * groups, False), kernel, {**settings, "dilations": dilations}
    x = d.image(2, False)
    if op == "conv_transpose":
        kernel, shape = d.array(*d.window, 2, 3), x.shape
        forward = getattr(tf.nn, f"conv{d.rank}d")(x, kernel, strides, padding, dilations=dilations)
        settings.update(output_shape=list(shape), dilations=dilations)
        return d.array(*forward.shape), kernel, settings
    if op != "patches":
        return x, None, {**settings, "ksize": d.choice([list(d.window), [1, *d.window, 1]])}
    if d.rank == 2:
        return x, None, {**settings, "sizes": [1, *d.window, 1], "rates": dilations}
    return x, None, {**settings, "ksizes": [1, *d.window, 1]}


def name(call):
    if call.op == "patches":
        return "extract_patches" if call.rank == 2 else "extract_volume_patches"
    return call.op.replace("conv", f"conv{call.rank}d")


def run(call):
    home = tf.nn if call.op != "patches" else tf.image if call.rank == 2 else tf
    return getattr(home, name(call))(*map(asarray, call.arrays), **call.settings)
