"""Lets `torch.compile` call a function without looking inside."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import torch

Function = TypeVar("Function", bound=Callable)


def opaque(shapes: Callable, *, syncs: bool = False) -> Callable[[Function], Function]:
    """Registers the function as an operator, whose results `shapes` mimics with empty tensors.

    Eager code calls the function itself, since the dispatcher would cost as much as a small kernel.
    One that `syncs` reads device memory from the host, and so must stay out of CUDA graphs.
    """

    def register(function: Function) -> Function:
        tags = [torch.Tag.needs_fixed_stride_order]
        if syncs:
            tags.append(torch.Tag.cudagraph_unsafe)
        name = f"gfnet::{function.__name__.strip('_')}"
        operator = torch.library.custom_op(name, function, mutates_args=(), tags=tags)
        operator.register_fake(shapes)

        def call(*arguments: Any) -> Any:
            if torch.compiler.is_compiling():
                return operator(*arguments)
            return function(*arguments)

        return cast(Function, call)

    return register


def unknown_size() -> Any:
    """For `shapes`: a size that depends on the data."""
    return torch.library.get_ctx().new_dynamic_size()
