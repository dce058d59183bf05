import numpy as np
import torch
import torch.nn.functional as F


def asarray(array):
    return torch.from_numpy(np.array(array, order="C"))


def draw(op, d):
    if op == "patches":
        d.start([2])
    x = d.image(2 * d.groups, True)
    shared = {"stride": d.stride, "padding": d.each(0, 3), "dilation": d.dilation}
    if op == "conv":
        if d.random() < 0.3:
            shared.update(stride=1, padding=d.choice(["same", "valid"]))
        return x, d.array(3 * d.groups, 2, *d.window), {**shared, "groups": d.groups}
    if op == "conv_transpose":
        extra = tuple(d.randrange(max(pair)) for pair in zip(d.stride, d.dilation))
        settings = {**shared, "groups": d.groups, "output_padding": extra}
        return x, d.array(2 * d.groups, 3, *d.window), settings
    shared["kernel_size"] = d.window
    if op != "patches":
        shared.update(padding=tuple(d.randint(0, k // 2) for k in d.window), ceil_mode=d.flag())
        if d.random() < 0.2:
            del shared["stride"]
    if op == "avg_pool":
        del shared["dilation"]
        if d.flag():
            shared["count_include_pad"] = False
        if d.rank > 1 and d.random() < 0.3:
            shared["divisor_override"] = d.choice([1, 7, -2])
    return x, None, shared


def name(call):
    return "unfold" if call.op == "patches" else f"{call.op}{call.rank}d"


def run(call):
    return getattr(F, name(call))(*map(asarray, call.arrays), **call.settings)
