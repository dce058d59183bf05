import numpy as np

import transom as tr

asarray = np.asarray


def draw(op, d):
    named = d.choice(["same", "same_lower", "full", "causal", "valid", None, None, None])
    settings = {"stride": d.stride, "dilation": d.dilation, "padding": named or d.pairs(-2, 5)}
    x, space = d.image(2 * d.groups, False), "XYZ"[: d.rank]
    if op in ("conv", "patches") and d.flag():
        modes = [d.choice(["constant", "reflect", "symmetric", "edge", "wrap"]) for _ in space]
        settings["pad_mode"] = d.choice([modes[0], modes])
    if op == "conv":
        settings["groups"] = d.groups
        if d.flag():
            return x, d.array(*d.window, 2, 3 * d.groups), settings
        settings.update(layout=f"N{space}C", kernel_layout=f"O{space[::-1]}I")
        return x, d.array(3 * d.groups, *d.window[::-1], 2), settings
    if op == "conv_transpose":
        kernel = d.array(*d.window, 2, 3 * d.groups)
        forward = tr.conv(x, kernel, layout="N*C", groups=d.groups, **settings)
        if d.flag():
            settings["output_size"] = d.sizes
        return d.array(*forward.shape), kernel, {**settings, "groups": d.groups}
    settings["window"] = d.window
    if op == "patches":
        settings["pad_value"] = d.choice([0, 0, -3.5])
        if d.flag():
            order = d.choice(["(N{0})(C{1})", "NC({0}){1}", "N{0}({1}C)", "N(C{1})({0})"])
            settings.update(layout=f"N{space}C", patch_layout=order.format(space, space.lower()))
        return x, None, settings
    if op == "avg_pool":
        settings["count_padding"] = d.flag()
    return x, None, {**settings, "ceil": d.flag()}


def run(call):
    return getattr(tr, call.op)(*call.arrays, **{"layout": "N*C", **call.settings})
