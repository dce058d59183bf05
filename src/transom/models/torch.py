"""`accelerate` for PyTorch: while a module runs, its convolutions and pools go to the kernels."""

import threading
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.nn import modules
from torch.overrides import TorchFunctionMode
from torch.utils._device import DeviceContext

from transom.models.torch_functions import FUNCTIONS, on_kernel
from transom.spec import engines

_saved_tensor_hooks = torch._C._autograd._top_saved_tensors_default_hooks
_pop_mode, _push_mode = torch._C._pop_torch_function_stack, torch._C._push_on_torch_function_stack
_innermost_mode = torch.overrides._get_current_function_mode
_outer_modes = torch.overrides._get_current_function_mode_stack
_local = threading.local()
_FAMILIES = "activation batchnorm dropout instancenorm linear normalization padding transformer"
#: Modules that slide no window, and run unwatched. Watching would cost more than some of them take,
#: and would keep attention off its fused path.
_WINDOWLESS = frozenset(
    getattr(modules, name, None)
    for family in _FAMILIES.split()
    for name in getattr(modules, family).__all__
)


def accelerate(model: torch.nn.Module, winograd: bool) -> torch.nn.Module:
    # Every module, since any may be called by itself, as checkpointing does in the backward pass.
    for module in model.modules():
        if isinstance(module, torch.jit.ScriptModule):
            continue  # Its operations never pass through Python.
        if not isinstance(vars(module).get("_call_impl"), Accelerated):
            accelerated = Accelerated(module, winograd)
            vars(module).update(
                _call_impl=accelerated, _replicate_for_data_parallel=accelerated.replicate
            )
    return model


class Accelerated:
    """Stands in for the method through which a module is called, which leaves `forward` as it is.

    Pickled models hold this class's name and attributes, so neither may change.
    """

    def __init__(self, module: torch.nn.Module, winograd: bool) -> None:
        self.module, self.winograd = module, winograd

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        module = self.module
        call = type(module)._call_impl
        if torch.compiler.is_compiling():
            return call(module, *args, **kwargs)
        mode = getattr(_local, "mode", None)
        if type(module) in _WINDOWLESS:
            if mode is None or _innermost_mode() is not mode:
                return call(module, *args, **kwargs)
            try:
                _local.mode = None
                _pop_mode()
                return call(module, *args, **kwargs)
            finally:
                _push_mode(mode)
                _local.mode = mode
        scope = self.winograd, _saved_tensor_hooks(False)
        if mode is not None and mode.scope == scope:
            return call(module, *args, **kwargs)
        try:
            _local.mode = _OnKernels(scope)
            with _local.mode:
                return call(module, *args, **kwargs)
        finally:
            _local.mode = mode

    def replicate(self) -> torch.nn.Module:
        """A replica for `DataParallel`, which would otherwise run the original's parameters."""
        replica = type(self.module)._replicate_for_data_parallel(self.module)
        del vars(replica)["_call_impl"], vars(replica)["_replicate_for_data_parallel"]
        return replica


class _OnKernels(TorchFunctionMode):
    def __init__(self, scope: tuple[bool, Any]) -> None:
        #: Whether Winograd's algorithm is allowed, and the hooks that held when the module began.
        self.scope = scope

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if func in FUNCTIONS and not torch.compiler.is_compiling() and self._has_the_say():
            if any(each is not torch.Tensor for each in types):
                return NotImplemented  # A subclass goes first, and what it passes on comes here.
            result = on_kernel(func, args, kwargs or {}, self.scope[0], engines.current())
            if result is not None:
                return result
        return func(*args, **kwargs) if kwargs else func(*args)

    def _has_the_say(self) -> bool:
        # Under other hooks a checkpoint has begun, which will run this again outside the module.
        if _local.mode is not self or _saved_tensor_hooks(False) != self.scope[1]:
            return False
        # Any other mode that waits behind this one may want to see the call.
        return all(type(mode) in (_OnKernels, DeviceContext) for mode in _outer_modes())
