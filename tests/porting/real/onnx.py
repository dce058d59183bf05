import numpy as np
import onnxruntime
from onnx import helper

onnxruntime.set_default_logger_severity(4)
asarray = np.ascontiguousarray

NAMES = {
    "conv": "Conv",
    "conv_transpose": "ConvTranspose",
    "max_pool": "MaxPool",
    "avg_pool": "AveragePool",
}


def draw(op, d):
    settings = {"strides": list(d.stride), "dilations": list(d.dilation)}
    named = d.choice(["SAME_UPPER", "SAME_LOWER", "VALID", None, None, None])
    if named:
        settings["auto_pad"] = named
    else:
        most = [k - 1 if "pool" in op else 4 for k in d.window]
        settings["pads"] = [d.randint(0, m) for m in most * 2]
    x = d.image(2 * d.groups, True)
    if op == "conv":
        return x, d.array(3 * d.groups, 2, *d.window), {**settings, "group": d.groups}
    if op == "conv_transpose":
        if d.flag():
            settings["output_padding"] = list(map(d.randrange, d.stride))
        if d.random() < 0.3:
            full = [(n - 1) * s + e for n, s, e in zip(d.sizes, d.stride, d.extent)]
            settings["output_shape"] = [d.randint(max(n - 4, 1), n + 1) for n in full]
        return x, d.array(2 * d.groups, 3, *d.window), {**settings, "group": d.groups}
    if named and "SAME" in named and (max(d.dilation) > 1 or d.leaves_gaps()):
        return None  # ONNX Runtime misplaces the padding.
    if any(n < e for n, e in zip(d.sizes, d.extent)) and not (named and "SAME" in named):
        return None  # It may count a window that does not fit.
    settings.update(kernel_shape=list(d.window), ceil_mode=int(d.flag()))
    if op == "avg_pool":
        settings["count_include_pad"] = int(d.flag())
    return x, None, settings


def name(call):
    return NAMES[call.op]


def model(operator, arrays, attributes, outputs=1):
    """A model of one node, and its inputs by name."""
    feeds = {f"input{i}": array for i, array in enumerate(arrays)}
    results = [f"output{i}" for i in range(outputs)]
    inputs = [
        helper.make_tensor_value_info(key, helper.np_dtype_to_tensor_dtype(array.dtype), None)
        for key, array in feeds.items()
    ]
    node = helper.make_node(operator, list(feeds), results, **attributes)
    graph = helper.make_graph(
        [node], "test", inputs, map(helper.make_empty_tensor_value_info, results)
    )
    opsets = [helper.make_opsetid("", 22)]
    return helper.make_model(graph, ir_version=10, opset_imports=opsets), feeds


def runtime(*arguments, **options):
    proto, feeds = model(*arguments, **options)
    return onnxruntime.InferenceSession(proto.SerializeToString()).run(None, feeds)


def run(call):
    return runtime(name(call), call.arrays, call.settings)[0]
