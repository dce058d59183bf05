"""The one function that Python calls. It runs a range of the tasks of a list of jobs."""

from numba import float32, float64

from transom.kernels.code.jit import compiled, inlined
from transom.kernels.code.machine import call_at, length, reader, set_word, word
from transom.kernels.tables import Entry

_entry = reader(Entry)
#: A tuple's items, and a NumPy array's data pointer, follow the object's header, by their ABIs.
_ITEMS, _DATA = tuple.__basicsize__, object.__basicsize__


@inlined
def _data(arrays: int, i: int) -> int:
    return word(word(arrays + _ITEMS, i) + _DATA, 0)


@compiled
def entry(jobs: int, arrays: int, first: int, last: int, resumed: int) -> None:
    """`arrays` is a tuple of two inputs, a bias, the result, a flag and scratch space.

    `resumed` says that this scratch was last used by the same call. Only then may the weights that
    are packed in it be used again, since an array can change between calls.
    """
    scratch = _data(arrays, 5)
    addresses = _data(arrays, 0), _data(arrays, 1), _data(arrays, 2), _data(arrays, 3)
    for i in range(length(jobs)):
        kernel, itemsize, table, tasks = _entry(jobs, i)
        if first < tasks and last > 0:
            if not resumed or word(scratch, 1) != i:
                set_word(scratch, 0, -1)
            set_word(scratch, 1, i)
            rest = _data(arrays, 4), scratch, max(first, 0), min(last, tasks)
            arguments = (table,) + addresses + rest
            if itemsize == 4:
                call_at(kernel, (float32(0),) + arguments)
            elif itemsize == 8:
                call_at(kernel, (float64(0),) + arguments)
            else:
                call_at(kernel, arguments)
        first, last = first - tasks, last - tasks
