"""Each library's settings, read into an `OperationSpec` and written back, in integers alone.

A library's module has a reader for each operation, which takes the `Shapes` of the call and then
the library's own settings, with its own names and defaults. Its `write` goes the other way: it
gives the arguments of one call that computes an operation exactly, or `None` if there are none.

For `translate`, a module also has:

- `CHANNELS_FIRST`, the layout of its shapes, and `check_layout` if a setting could name another;
- `WINDOW`, the name of the setting that holds each operation's window;
- `rank_of`, the number of spatial axes that the settings alone imply, or `None`;
- `kernel_layout` and `patch_layout`, the order of the axes of its kernels and of its patches.
"""
