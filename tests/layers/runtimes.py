"""Runs exported models in their real runtimes, in a process that cannot import Transom or Keras.

    python runtimes.py JOBS

JOBS is a pickled list of (runtime, path, batches), where a batch is a dict of arrays by input name,
or a list in the order of those names. It is replaced by a list that has, for each job and batch, a
dict of the outputs by name.
"""

import gc
import pickle
import subprocess
import sys
from pathlib import Path


def run(folder, jobs):
    """Hand `jobs` to a new process, and return its results."""
    file = folder / "jobs.pickle"
    file.write_bytes(pickle.dumps([(runtime, str(path), x) for runtime, path, x in jobs]))
    done = subprocess.run([sys.executable, "-P", __file__, file], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return pickle.loads(file.read_bytes())


def by_name(names, inputs):
    return inputs if isinstance(inputs, dict) else dict(zip(sorted(names), inputs, strict=True))


def saved_model(path):
    import tensorflow as tf

    model = tf.saved_model.load(path)

    def call(inputs):
        serve = model.signatures["serving_default"]
        outputs = serve(**by_name(serve.structured_input_signature[1], inputs))
        return {name: y.numpy() for name, y in outputs.items()}

    return call


def litert(path):
    from ai_edge_litert.interpreter import Interpreter

    # This interpreter has the built-in operators alone.
    runner = Interpreter(path).get_signature_runner("serving_default")
    return lambda inputs: runner(**by_name(runner.get_input_details(), inputs))


def onnx_runtime(path):
    import onnxruntime

    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return lambda inputs: dict(zip(names, session.run(names, inputs)))


def openvino(path):
    import openvino as ov

    model = ov.Core().compile_model(path, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    return lambda inputs: {n: y for port, y in model(inputs).items() for n in port.get_names()}


RUNTIMES = {f.__name__: f for f in (saved_model, litert, onnx_runtime, openvino)}

if __name__ == "__main__":
    gc.disable()  # It would take longer than the models do.
    sys.modules.update(transom=None, keras=None, torch=None, jax=None)
    file = Path(sys.argv[1])
    results = [
        list(map(RUNTIMES[runtime](path), batches))
        for runtime, path, batches in pickle.loads(file.read_bytes())
    ]
    file.write_bytes(pickle.dumps(results))
    gc.freeze()
