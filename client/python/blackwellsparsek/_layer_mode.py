"""Whether a model's layers run direct, and if not, why."""

import warnings

import torch

from ._library import Error
from ._mode import asked_for
from ._weight import Weight

_ON_THE_CPU = "the model is on the CPU", "Move the model to the GPU"
_PRIORITY = "the connection asked for a priority", "Unset BSK_PRIORITY, or pass direct=True"


class ModeChoice:
    """A model's layers share one, so that they give one warning between them."""

    def __init__(self, direct: bool | None) -> None:
        self._asked = asked_for(direct)
        self.reason, self._remedy = "direct=False", "Pass direct=True"
        if direct is None and self._asked is False:
            self.reason, self._remedy = "BSK_DIRECT=0", "Unset BSK_DIRECT"
        self.waits_for_cuda = False
        self._is_refused = self._has_warned = False

    @classmethod
    def following_weight(cls) -> "ModeChoice":
        """For a layer that is made by hand."""
        choice = cls(False)
        choice.reason, choice._remedy = "its Weight is served", "Give the Weight direct=True"
        return choice

    def apply_to(self, weight: Weight, is_on_cpu: bool) -> None:
        """Maps the weight if its layer is to run direct. A forked child could not use CUDA if a
        model on the CPU started it, so such a model waits."""
        if self._asked:
            weight._map()
        elif self._asked is False or self._is_refused:
            return
        elif weight._connection.has_priority:
            self.reason, self._remedy = _PRIORITY
        elif is_on_cpu and weight._connection.on_gpu and not torch.cuda.is_initialized():
            self.reason, self._remedy = _ON_THE_CPU
            self.waits_for_cuda = True
        else:
            try:
                weight._map()
            except Error as refusal:
                self.reason, self._remedy = str(refusal), "Allow direct mode"
                self._is_refused, self.waits_for_cuda = True, False

    def describe(self, weight: Weight) -> str:
        return "direct" if weight.direct else f"served ({self.reason})"

    def warn_if_slow(self, weight: Weight, stacklevel: int) -> None:
        connection = weight._connection
        if weight.direct or self._has_warned or connection.has_mps or not connection.on_gpu:
            return
        self._has_warned = True
        warnings.warn(
            "the daemon serves this model without MPS, so each layer's call takes a slow hand-off. "
            f"The reason: {self.reason}. {self._remedy}, or run the daemon and this process under "
            "MPS",
            stacklevel=stacklevel + 1,
        )
