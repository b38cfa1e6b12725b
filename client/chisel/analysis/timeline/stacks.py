"""What a stack of Python frames says: the user's line, the module, and the library's frame."""

from chisel.model.timeline import Frame

Stack = tuple[Frame, ...]


def is_in_backward(stack: Stack) -> bool:
    return _has(stack, "backward")


def is_stepping(stack: Stack) -> bool:
    return any(not frame.is_users and frame.file == "torch/optim/optimizer.py" for frame in stack)


def is_decoding(stack: Stack) -> bool:
    """Whether Hugging Face's `generate` runs the model for a token."""
    loops = ("GenerationMixin._sample", "GenerationMixin._beam_search")
    is_running = any(frame.function.endswith(".forward") for frame in stack) and not is_compiling(stack)
    return is_running and any(frame.function in loops for frame in stack)


def is_in_a_layer(stack: Stack) -> bool:
    """Whether one of PyTorch's own modules, such as Linear, is innermost."""
    return bool(stack) and _is_pytorchs(stack[-1]) and _is_a_module(stack[-1])


def is_loading(stack: Stack) -> bool:
    return _has(stack, "_next_data")


def is_compiling(stack: Stack) -> bool:
    return _has(stack, "_compile")


def _has(stack: Stack, function: str) -> bool:
    return any(_is_pytorchs(frame) and frame.function.rpartition(".")[2] == function for frame in stack)


def _is_pytorchs(frame: Frame) -> bool:
    return not frame.is_users and frame.file.startswith("torch/")


def _is_a_module(frame: Frame) -> bool:
    """PyTorch has functions called forward that are no layer, such as those that run a compiled graph."""
    is_layer = not _is_pytorchs(frame) or frame.file.startswith("torch/nn/modules/")
    return is_layer and frame.function.endswith(".forward")


def users_frame(stack: Stack) -> Frame | None:
    return next((frame for frame in reversed(stack) if frame.is_users), None)


def library_frame(stack: Stack) -> Frame | None:
    """Returns the innermost frame of a library that the user's line called. PyTorch's own would say nothing new."""
    innermost = next((frame for frame in reversed(stack) if not _is_pytorchs(frame)), None)
    return None if innermost is None or innermost.is_users else innermost


def module(stack: Stack) -> str | None:
    """Returns the innermost forward method, other than those of PyTorch's own layers."""
    return next((frame.function for frame in reversed(stack) if _is_a_module(frame) and not _is_pytorchs(frame)), None)


def modules(stack: Stack) -> tuple[str, ...]:
    """Returns the classes of all modules, from the outermost in."""
    return tuple(frame.function.split(".")[-2] for frame in stack if _is_a_module(frame))


def outside_the_model(stack: Stack) -> Stack:
    """Returns the frames that lead to the call of the outermost module."""
    return stack[: next((place for place, frame in enumerate(stack) if _is_a_module(frame)), len(stack))]
