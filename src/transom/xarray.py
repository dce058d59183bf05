"""Importing this gives xarray's arrays and datasets `.transom.rolling`, a faster `.rolling`.

Examples:
    >>> import transom.xarray
    >>> series = xr.DataArray([1, np.nan, 3, 5], dims="time")
    >>> series.transom.rolling(time=2, min_periods=1).mean().values
    array([1., 1., 3., 4.])
"""

from collections.abc import Callable, Hashable, Iterator, Mapping
from math import prod
from typing import Any

from transom.extras import needs
from transom.geometry.layout import layout_over
from transom.ops.reduce import reduce

with needs("xarray", __name__):
    import xarray as xr

__all__ = ["Accessor", "Rolling"]


class Rolling:
    """Windows along named dimensions. A NaN takes no part, and results of integers are float64.

    What it does not define itself, such as `construct`, is that of xarray's own rolling object.
    So is a reduction with any further keyword but `skipna=True`.
    """

    def __init__(self, own: Any, min_periods: int | None) -> None:
        self._own = own  # Xarray's own rolling object, which has checked the arguments.
        self._min_periods = min_periods

    def sum(self, keep_attrs: bool | None = None, **kwargs: Any) -> Any:
        """The sum of each window."""
        return self._method("sum", keep_attrs, kwargs)

    def mean(self, keep_attrs: bool | None = None, **kwargs: Any) -> Any:
        """The mean of each window."""
        return self._method("mean", keep_attrs, kwargs)

    def min(self, keep_attrs: bool | None = None, **kwargs: Any) -> Any:
        """The least element of each window."""
        return self._method("min", keep_attrs, kwargs)

    def max(self, keep_attrs: bool | None = None, **kwargs: Any) -> Any:
        """The greatest element of each window."""
        return self._method("max", keep_attrs, kwargs)

    def var(self, keep_attrs: bool | None = None, *, ddof: int = 0, **kwargs: Any) -> Any:
        """The variance of each window, which divides by the number of elements less `ddof`."""
        return self._method("var", keep_attrs, kwargs, ddof=ddof)

    def std(self, keep_attrs: bool | None = None, *, ddof: int = 0, **kwargs: Any) -> Any:
        """The square root of `var`."""
        return self._method("std", keep_attrs, kwargs, ddof=ddof)

    def median(self, keep_attrs: bool | None = None, **kwargs: Any) -> Any:
        """The median of each window."""
        return self._method("median", keep_attrs, kwargs)

    def quantile(self, q: float, keep_attrs: bool | None = None) -> Any:
        """The quantile `q`, from 0 to 1, of each window. Xarray's own rolling has none."""
        return self._reduce("quantile", keep_attrs, q=q)

    def count(self, keep_attrs: bool | None = None) -> Any:
        """The number of elements that are not missing, or NaN if that is below `min_periods`."""

        def counts(array: xr.DataArray) -> Any:
            settings = self._settings(array)
            least = settings.pop("min_count")
            found = reduce(array.notnull().data, reduction="sum", dtype="float64", **settings)
            return xr.where(found >= least, found, float("nan"))

        return self._map(counts, keep_attrs)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._own, name)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._own)

    def __repr__(self) -> str:
        return f"<Transom's {self._own!r}>"

    def _method(self, name: str, keep_attrs: bool | None, kwargs: Any, **more: Any) -> Any:
        if kwargs in ({}, {"skipna": None}, {"skipna": True}):
            return self._reduce(name, keep_attrs, **more)
        return getattr(self._own, name)(keep_attrs, **kwargs, **more)

    def _reduce(self, name: str, keep_attrs: bool | None, **more: Any) -> Any:
        def reduced(array: xr.DataArray) -> Any:
            dtype = "float64" if array.dtype.kind in "biu" else None
            settings = self._settings(array) | more
            y = reduce(array.data, reduction=name, skip_nan=True, dtype=dtype, **settings)
            return y.real if name in ("var", "std") and array.dtype.kind == "c" else y

        return self._map(reduced, keep_attrs)

    def _settings(self, array: xr.DataArray) -> dict[str, Any]:
        """The settings of `reduce` for one variable, which may lack some of the dimensions."""
        # For each rolled axis, the window's size and how far it reaches back.
        reaches = {
            array.dims.index(dim): (size, size // 2 if center else size - 1)
            for dim, size, center in zip(self._own.dim, self._own.window, self._own.center)
            if dim in array.dims
        }
        layout, spatial = layout_over(list(reaches), array.ndim)
        every = [reaches.get(axis, (1, 0)) for axis in spatial]
        window = [size for size, _ in every]
        return {
            "window": window,
            "layout": layout,
            "padding": [(before, size - 1 - before) for size, before in every],
            "min_count": self._min_periods or prod(window),
        }

    def _map(self, compute: Callable[[xr.DataArray], Any], keep_attrs: bool | None) -> Any:
        """Put `compute(variable)` in place of each variable that has one of the dimensions."""
        keep = xr.get_options()["keep_attrs"] is not False if keep_attrs is None else keep_attrs

        def mapped(array: xr.DataArray) -> xr.DataArray:
            rolled = array.size and not set(array.dims).isdisjoint(self._own.dim)
            data = compute(array) if rolled else array.copy().data
            attrs = array.attrs if keep else None
            return xr.DataArray(data, array.coords, array.dims, array.name, attrs)

        whole = self._own.obj
        if isinstance(whole, xr.DataArray):
            return mapped(whole)
        variables = {name: mapped(array) for name, array in whole.data_vars.items()}
        return xr.Dataset(variables, whole.coords, whole.attrs if keep else None)


@xr.register_dataarray_accessor("transom")
@xr.register_dataset_accessor("transom")
class Accessor:
    """The attribute `transom` of a `DataArray` or a `Dataset`."""

    def __init__(self, whole: xr.DataArray | xr.Dataset) -> None:
        self._whole = whole

    def rolling(
        self,
        dim: Mapping[Hashable, int] | None = None,
        min_periods: int | None = None,
        center: bool | Mapping[Hashable, bool] = False,
        **windows: int,
    ) -> Rolling:
        """Slide a window along one or several dimensions. Dask arrays stay lazy.

        Args:
            dim: The window's size along each dimension, unless they are given as keywords.
            min_periods: A window with fewer elements gives NaN. By default it must be full.
            center: Label a window by its centre, and not by its last element.
            **windows: The same as `dim`, as in `time=30`.
        """
        return Rolling(self._whole.rolling(dim, min_periods, center, **windows), min_periods)
