from keras import ops

asarray = ops.convert_to_tensor


def draw(op, d):
    if op == "patches":
        d.start([2, 2, 3])
    settings = {"strides": d.stride, "padding": d.choice(["same", "same", "valid"])}
    if d.rank == 3 and settings["padding"] == "same" and d.leaves_gaps():
        return None  # TensorFlow's 3-D operations crop the input.
    if settings["padding"] == "valid" and any(n < e for n, e in zip(d.sizes, d.extent)):
        return None
    if op == "conv":
        # On TensorFlow, groups are compiled by XLA, which is slow.
        groups = d.groups if d.random() < 0.3 else 1
        kernel = d.array(*d.window, 2, 3 * groups)
        return d.image(2 * groups, False), kernel, {**settings, "dilation_rate": d.dilation}
    x = d.image(2, False)
    if op == "conv_transpose":
        extra = d.choice([None, tuple(map(d.randrange, d.stride))])
        settings.update(output_padding=extra, dilation_rate=d.dilation)
        return x, d.array(*d.window, 3, 2), settings
    if d.rank == 2 and d.random() < 0.2:
        del settings["strides"]
    if op == "patches":
        return x, None, {**settings, "size": d.window, "dilation_rate": d.dilation}
    return x, None, {**settings, "pool_size": d.window}


def name(call):
    return {"avg_pool": "average_pool", "patches": "extract_patches"}.get(call.op, call.op)


def run(call):
    function = getattr(ops.image if call.op == "patches" else ops, name(call))
    return ops.convert_to_numpy(function(*map(asarray, call.arrays), **call.settings))
