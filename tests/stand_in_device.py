"""A device that is backed by the CPU's memory, but is as strict as a GPU. Importing this registers it for good.

It refuses to mix with the CPU's tensors, has no `.numpy()`, and has no float64, as on MPS.
"""

import torch
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

_setup_privateuseone_for_python_backend("standin")
torch.standin.get_amp_supported_dtype = lambda: [torch.float16]
DEVICE = torch.device("standin", 0)
aten = torch.ops.aten
# A GPU takes indices from the CPU too.
_INDEXING = (aten.index.Tensor, aten.index_put_.default, aten.index_put.default, aten._index_put_impl_.default)


class OnDevice(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, values):
        if values.dtype == torch.float64:
            raise TypeError("The stand-in device has no float64.")
        layout = {"strides": values.stride(), "storage_offset": values.storage_offset(), "dtype": values.dtype}
        tensor = torch.Tensor._make_wrapper_subclass(cls, values.shape, device=DEVICE, **layout)
        tensor.backing = values
        return tensor

    def __repr__(self):
        return f"OnDevice({self.backing!r})"

    def __deepcopy__(self, memo):
        copy = OnDevice(self.backing.clone())
        return memo.setdefault(id(self), torch.nn.Parameter(copy, self.requires_grad) if _is_parameter(self) else copy)

    def tolist(self):
        return self.backing.tolist()

    @classmethod
    def __torch_dispatch__(cls, operation, types, arguments=(), options=None):
        return _run(operation, arguments, options or {})


def _is_parameter(tensor):
    return isinstance(tensor, torch.nn.Parameter)


def _mapped(function, value):
    """As torch's `tree_map`, which takes far longer than the small operations that it would wrap here."""
    if type(value) in (list, tuple):
        return type(value)([_mapped(function, each) for each in value])
    if isinstance(value, dict):
        return {name: _mapped(function, each) for name, each in value.items()}
    return function(value)


def _run(operation, arguments, options):
    checked, tensors = (arguments[:1], arguments[2:]) if operation in _INDEXING else (arguments, options), []
    _mapped(lambda each: isinstance(each, torch.Tensor) and tensors.append(each), checked)
    if operation is not aten.copy_.default and any(each.ndim and not isinstance(each, OnDevice) for each in tensors):
        raise RuntimeError(f"Expected all tensors to be on the same device in {operation}.")
    wrappers = {id(each.backing): each for each in tensors if isinstance(each, OnDevice)}
    leaves = (options.get("device") or DEVICE).type == "cpu" or (
        operation is aten.copy_.default and not isinstance(arguments[0], OnDevice)
    )

    def unwrap(value):
        if isinstance(value, torch.device):
            return torch.device("cpu")
        return value.backing if isinstance(value, OnDevice) else value

    def wrap(value):
        if leaves or not isinstance(value, torch.Tensor):
            return value
        return wrappers[id(value)] if id(value) in wrappers else OnDevice(value)

    if operation is aten.convolution_overrideable.default:
        operation = aten.convolution.default
    return _mapped(wrap, operation(*_mapped(unwrap, arguments), **_mapped(unwrap, options)))


# Operations that make a tensor from nothing reach no subclass, so they fall back to this.
_library = torch.library.Library("_", "IMPL")
_library.fallback(lambda operation, *arguments, **options: _run(operation, arguments, options), "PrivateUse1")
_aten = torch.library.Library("aten", "IMPL")
_aten.impl("_copy_from", lambda source, target, _=False: _run(aten.copy_.default, (target, source), {}), "PrivateUse1")
