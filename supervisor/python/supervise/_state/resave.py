"""Saves a module or an optimizer again without state_dict(), which takes too long to call in every step.

Their tensors usually stay where they are. So what one save has written is kept as a table of addresses, and a survey
of the object, which is ten times as quick, shows whether that table still holds. The table keeps no tensor alive.
"""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

from supervise._native import Scope, Table, Writer
from supervise._state.arrays import Array, Streams, is_dtensor_class, is_tensor, own_memory

STATE_DICT_METHODS = ("state_dict", "_save_to_state_dict", "get_extra_state")
_type_of = operator.attrgetter("shape", "dtype", "requires_grad")


class Survey(NamedTuple):
    outline: list[object]  # All that a state_dict() depends on, but for the values of the tensors.
    tensors: list[Array]


def _with_places(outline: list[object], tensors: list[Array]) -> Survey | None:
    kind = sys.modules["torch"].Tensor
    if any(map(is_dtensor_class, set(map(type, tensors)))):
        return None
    try:
        for read in (kind.data_ptr, kind.stride, _type_of):
            outline += map(read, tensors)
    except (TypeError, RuntimeError):  # It is no plain tensor.
        return None
    return Survey(outline, tensors)


def survey_module(module: Any) -> Survey | None:
    outline: list[object] = []
    tensors: list[Array] = []
    due = [module]
    for one in due:
        own = vars(one)
        outline += (type(one), len(own["_state_dict_hooks"]), *own["_modules"], *own["_non_persistent_buffers_set"])
        for members in (own["_parameters"], own["_buffers"]):
            for name, tensor in members.items():
                if tensor is not None:
                    outline.append(name)
                    tensors.append(tensor)
        due += [child for child in own["_modules"].values() if child is not None]
    return _with_places(outline, tensors)


def has_plain_state_dict(module: Any) -> bool:
    base = sys.modules["torch"].nn.Module
    return not any(
        one._state_dict_hooks
        or getattr(one, "_state_dict_pre_hooks", None)
        or any(getattr(type(one), name, None) is not getattr(base, name, None) for name in STATE_DICT_METHODS)
        or vars(one).keys() & STATE_DICT_METHODS
        for one in module.modules()
    )


def survey_optimizer(optimizer: Any) -> Survey | None:
    """It leaves out the groups' options, such as the rate, which change in every step."""
    hooks = ("_optimizer_state_dict_pre_hooks", "_optimizer_state_dict_post_hooks")
    is_plain = type(optimizer).state_dict is sys.modules["torch"].optim.Optimizer.state_dict
    if not is_plain or "state_dict" in vars(optimizer) or any(getattr(optimizer, name, None) for name in hooks):
        return None
    outline: list[object] = [list(map(id, group["params"])) for group in optimizer.param_groups]
    tensors: list[Array] = []
    for weight, state in optimizer.state.items():
        if type(state) is not dict:
            return None
        outline += (id(weight), *state)
        tensors += state.values()
    return _with_places(outline, tensors)


class Resave:
    def __init__(self) -> None:
        self._outline: list[object] | None = None
        self._table: Table | None = None
        self._streams: Streams = {}

    def holds(self, survey: Survey | None) -> bool:
        if survey is None or self._table is None or survey.outline != self._outline:
            return False
        cuda = sys.modules["torch"].cuda
        return all(cuda.current_stream(device).cuda_stream == stream for device, stream in self._streams.values())

    def write(self, out: Writer, survey: Survey) -> None:
        assert self._table is not None
        out.tensors(self._table, survey.tensors)

    def learn(
        self,
        survey: Survey | None,
        arrays: dict[str, Array],
        describe: Callable[[str], tuple[Scope, bool]],
        is_plain: Callable[[], bool],
    ) -> None:
        """Call it after an ordinary save of `arrays`. It makes a table once two in a row have had the same outline."""
        before, self._outline, self._table, self._streams = self._outline, survey and survey.outline, None, {}
        if survey is None or before != survey.outline or not all(map(is_tensor, arrays.values())) or not is_plain():
            return
        places = {(one.data_ptr(), one.shape) for one in survey.tensors}
        rows = []
        for name, array in arrays.items():
            memory = own_memory(array, self._streams)
            if memory is None or (array.data_ptr(), array.shape) not in places:
                return
            rows.append((name, memory, *describe(name)))
        self._table = Table(rows)
