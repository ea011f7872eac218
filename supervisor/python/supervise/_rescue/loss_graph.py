"""Reads from a loss's autograd graph whether cutting its batch into pieces would keep the gradient.

That holds if the loss is a mean, or a sum that the trainer divides by a count for the whole update, of terms that each
depend on one sample. The reduction must be one that is known here. Below it, only the usual ways to mix samples are
recognised. The graph does not show what is done to inputs and targets, such as mixup.
"""

from __future__ import annotations

import contextlib
import math
import re
from collections.abc import Iterator
from typing import Any

from supervise._state.arrays import is_tensor

COUPLED = "the loss compares the samples of a batch with each other"
BATCH_NORM = "the model normalises each sample by the others in its batch"
NOT_A_MEAN = "the loss is not a plain mean over the batch"
UNEVEN_MEAN = "the loss is a mean over tokens, of which samples have different numbers"
NOT_A_SUM = "a part of the loss is not a sum divided by the update's tokens, so it may count once for each piece"

SCALINGS = {"Neg", "ToCopy", "Clone", "View", "Squeeze", "Alias", "Mul", "Div"}  # If only one operand has a gradient.
LOSSES = {"NllLoss", "NllLoss2D", "MseLoss", "SmoothL1Loss", "HuberLoss", "SoftMarginLoss"}
LOSSES |= {"BinaryCrossEntropy", "BinaryCrossEntropyWithLogits"}
MEAN, SUM = 1, 2  # As torch numbers its reductions.
VIEWS = {"T", "Transpose", "Permute", "View", "UnsafeView", "ToCopy", "Expand", "Unsqueeze", "Alias"}
PRODUCTS = {"Mm", "Bmm", "Cdist", "EuclideanDist"}
ALONG_AN_AXIS = {"Mean", "Sum", "Var", "Std", "Softmax", "LogSoftmax", "Logsumexp", "Sort", "Cumsum", "Roll", "Flip"}


def _kind(node: Any) -> str:
    return re.sub(r"Backward\d*$", "", type(node).__name__)


def _source(node: Any, output: int) -> tuple[Any, tuple[int, ...]]:
    """The node that computed this output of `node`, and its shape.

    With find_unused_parameters, DDP passes all that a model returns through one node, in the same order.
    """
    shape = tuple(node._input_metadata[output].shape)
    if _kind(node) == "_DDPSink" and output < len(node.next_functions):
        inner, index = node.next_functions[output]
        if inner is not None and tuple(inner._input_metadata[index].shape) == shape:
            return inner, shape
    return node, shape


def _root(loss: Any) -> Any:
    return _source(loss.grad_fn, loss.output_nr)[0]


def _operands(node: Any) -> list[tuple[Any, tuple[int, ...]]]:
    """Those that have a gradient, each as its node and its shape."""
    return [_source(one, index) for one, index in node.next_functions if one is not None]


def _is_weight(node: Any) -> bool:
    while _kind(node) in VIEWS:
        node = _operands(node)[0][0]
    return _kind(node) == "AccumulateGrad"


def _reductions(node: Any, divisions: tuple[Any, ...] = ()) -> Iterator[tuple[Any, tuple[Any, ...]]]:
    """The terms that the loss adds up, each less its constant factors, and with the divisions among those."""
    kind, operands = _kind(node), _operands(node)
    scalars = all(math.prod(shape) == 1 for _, shape in operands)
    reduces_nothing = kind in ("Mean", "Sum") and operands[0][1] == ()
    if reduces_nothing or (scalars and (kind in ("Add", "Sub") or (kind in SCALINGS and len(operands) == 1))):
        for operand, _ in operands:
            yield from _reductions(operand, (*divisions, node) if kind == "Div" else divisions)
    else:
        yield node, divisions


def _saved(node: Any, name: str) -> Any:
    # A hook that has moved the tensor elsewhere, as activation offloading does, may give it back only once.
    if getattr(getattr(node, f"_raw_saved_{name}", None), "unpack_hook", None):
        raise RuntimeError("it cannot be read")
    return getattr(node, f"_saved_{name}")


def _constant_of(node: Any) -> Any:
    """The operand of a product or a quotient that has no gradient."""
    return _saved(node, "self" if node.next_functions[0][0] is None else "other")


def _divides_by(division: Any, tokens: float) -> bool:
    """Or by a multiple: label smoothing also divides by the size of the vocabulary."""
    ratio = float(_constant_of(division)) / tokens
    return 1 <= ratio < math.inf and math.isclose(ratio, round(ratio), rel_tol=1e-7)


def _has_normalised_weights(reduction: Any) -> bool:
    """Whether its terms are multiplied by unequal weights whose mean is 1, as after `weights / weights.mean()`."""
    product = _operands(reduction)[0][0]
    if _kind(product) != "Mul" or len(_operands(product)) != 1 or not is_tensor(weights := _constant_of(product)):
        return False
    return math.isclose(weights.float().mean(), 1, rel_tol=1e-5) and bool((weights != 1).any())


def _is_statistic_of_batch(node: Any, samples: int) -> bool:
    """For a node that gives one number: whether that sums up a tensor with a row for each sample."""
    return any(
        _is_statistic_of_batch(operand, samples) if shape == () else shape[0] == samples and not _is_weight(operand)
        for operand, shape in _operands(node)
    )


def _mixes_samples(node: Any, samples: int) -> bool:
    kind = _kind(node)
    if kind in ("Add", "Sub", "Mul", "Div") and samples > 1 and math.prod(node._input_metadata[0].shape) > 1:
        scalars = [operand for operand, shape in _operands(node) if shape == ()]
        if any(_is_statistic_of_batch(scalar, samples) for scalar in scalars):  # As in `x - x.mean()`.
            return True
    if kind not in PRODUCTS | ALONG_AN_AXIS | {"Mul", "Sub"} or not (operands := _operands(node)):
        return False
    if any(_is_weight(operand) for operand, _ in operands):
        return False
    shapes, result = [shape for _, shape in operands], tuple(node._input_metadata[0].shape)
    if kind in PRODUCTS:  # Each sample against each other, perhaps with two views of each.
        return len(shapes) == 2 and result[-2:] in ((samples,) * 2, (2 * samples,) * 2) and math.prod(result[:-2]) == 1
    if kind in ("Mul", "Sub"):
        return samples > 1 and {shape[:2] for shape in shapes} == {(samples, 1), (1, samples)}
    axes = getattr(node, "_saved_dim", getattr(node, "_saved_dims", None))
    along_batch = axes == 0 or (isinstance(axes, tuple) and 0 in axes)
    return along_batch and result != () and shapes[0][:1] == (samples,)


def _nodes(root: Any) -> Iterator[Any]:
    seen, due = {root}, [root]
    while due:
        yield (node := due.pop())
        new = {one for one, _ in node.next_functions if one is not None} - seen
        seen |= new
        due += new


def weights_under(loss: Any) -> Iterator[Any]:
    """The tensors that get a gradient from it."""
    return (node.variable for node in _nodes(loss.grad_fn) if _kind(node) == "AccumulateGrad")


def _terms_averaged(node: Any) -> float:
    """Cross-entropy leaves out ignored targets and weighs classes, so it keeps a count of its own."""
    if not _kind(node).startswith("NllLoss"):
        return math.prod(_operands(node)[0][1])
    return float(_saved(node, "total_weight"))


def _reduction_of(node: Any) -> int | None:
    reduction: int | None = (
        node._saved_reduction if _kind(node) in LOSSES else {"Mean": MEAN, "Sum": SUM}.get(_kind(node))
    )
    return reduction


def terms_in_means(loss: Any) -> list[float] | None:
    """For a loss that adds up means: over how many terms each is. Otherwise, or if that cannot be read, None."""
    with contextlib.suppress(AttributeError, RuntimeError):  # These are private parts of torch.
        means = [node for node, _ in _reductions(_root(loss))]
        terms = [_terms_averaged(node) for node in means if _reduction_of(node) == MEAN]
        return terms if len(terms) == len(means) else None
    return None


def is_bare_mean(loss: Any, factors: tuple[int, ...]) -> bool:
    """Whether it is one mean, times only some of `factors`. Any other factor may turn a mean into a sum."""
    with contextlib.suppress(AttributeError, RuntimeError):  # These are private parts of torch.
        node = _root(loss)
        while _kind(node) in SCALINGS - {"Div"} and len(operands := _operands(node)) == 1:
            # Reading a factor on the GPU would wait for it.
            if _kind(node) == "Mul" and not ((factor := _constant_of(node)).is_cpu and factor.item() in factors):
                return False
            node = operands[0][0]
        return _reduction_of(node) == MEAN
    return False


class LossReader:
    def __init__(self) -> None:
        self._terms_per_sample: list[float] | None = None

    def flaw(self, loss: Any, samples: int, *, summed: bool, tokens: Any = None) -> str | None:
        """Why pieces would not add up to the batch, or "" if they would. It is None if the graph cannot be read.

        With `summed`, the trainer adds the pieces up, so each must be a sum that is divided by the update's `tokens`.
        """
        with contextlib.suppress(AttributeError, RuntimeError):  # These are private parts of torch.
            return self._flaw(_root(loss), samples, summed, tokens)
        return None

    def _flaw(self, root: Any, samples: int, summed: bool, tokens: Any) -> str | None:
        nodes = list(_nodes(root))
        if any(_mixes_samples(node, samples) for node in nodes):
            return COUPLED
        if any("BatchNorm" in _kind(node) and getattr(node, "_saved_training", True) for node in nodes):
            return BATCH_NORM
        per_sample = []
        for node, divisions in _reductions(root):
            if hasattr(node, "_forward_cls"):  # A compiled graph, or a fused kernel.
                return None
            if _reduction_of(node) != (SUM if summed else MEAN):
                return NOT_A_SUM if summed else NOT_A_MEAN
            if _has_normalised_weights(node):
                return COUPLED
            if not summed:
                per_sample.append(_terms_averaged(node) / samples)
            elif tokens is None or not any(_divides_by(one, max(float(tokens), 1)) for one in divisions):
                return NOT_A_SUM
        self._terms_per_sample = self._terms_per_sample or per_sample
        even = per_sample == self._terms_per_sample and all(terms.is_integer() for terms in per_sample)
        return "" if even else UNEVEN_MEAN
