"""A training step as one CUDA graph. Launching its many small kernels one by one takes far longer than running them."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map

_WARM_UP_CALLS = 2  # in which libraries choose their kernels, and constants reach the device


class Replay:
    """Records the GPU work of `function` at the first call, and repeats it on each later call's tensors.

    They must keep their shapes, and `function` must neither wait for the GPU nor decide anything by their values.
    """

    def __init__(self, function: Callable[[Any], Tensor], device: torch.device) -> None:
        self.function, self.device = function, device
        self._graph: torch.cuda.CUDAGraph | None = None

    def __call__(self, inputs: Any) -> Tensor:
        with torch.cuda.device(self.device):
            self._graph = self._graph or self._record(inputs)
            for kept, given in zip(tree_leaves(self._inputs), tree_leaves(inputs), strict=True):
                kept.copy_(given)
            self._graph.replay()
        return self._output.clone()

    def _record(self, inputs: Any) -> torch.cuda.CUDAGraph:
        self._inputs = tree_map(torch.clone, inputs)
        graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            for _ in range(_WARM_UP_CALLS):
                self.function(self._inputs)
        with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):  # NCCL has threads of its own
            self._output = self.function(self._inputs)
        return graph
