"""What the conformance suite needs from a library. NumPy arrays go in and come out."""

from tests.cases import results


class Library:
    #: The dtypes that the library can hold and compute with.
    dtypes = ("bool", "uint8", "int8", "int32", "int64", "float16", "float32", "float64")
    #: How many generated calls of each operation to run; fewer where each needs compiling.
    samples = 40

    def asarray(self, array):
        raise NotImplementedError

    def to_numpy(self, tensor):
        """Convert a result, asserting that it is the library's own."""
        raise NotImplementedError

    def run(self, function, *arrays):
        """Return the tuple of results of `function` on the library's versions of `arrays`."""
        return tuple(map(self.to_numpy, results(function(*map(self.asarray, arrays)))))

    def gradients(self, function, arrays, cotangent):
        """Return the gradient of `sum(function(*arrays) * cotangent)` for each of `arrays`."""
        raise NotImplementedError

    def narrowed(self, dtype):
        """The name of the dtype that the library gives where NumPy gives `dtype`."""
        return dtype if dtype in self.dtypes else dtype.replace("64", "32")
