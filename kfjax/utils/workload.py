"""How a scan over trials is best laid out on the hardware. Nothing here changes a result.

The numbers were measured with benchmarks/, and docs/scaling.md has their reasons.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from kfjax.utils import devices

COSTLY = "costly"  # the `checkpoint_name` of a value that the backward pass should never compute again

_FEW_ARMS = 16  # more than this fill a vector register by themselves
_TRIALS_IN_CACHE = 2**16  # participants × trials
_STATES_IN_MEMORY = 2**22  # participants × trials × arms


@dataclasses.dataclass(frozen=True)
class Workload:
    """What one participant's trials cost, and where they run.

    Attributes:
        quadrature: Each trial takes a numerical integral.
        blockwise: A whole block is scored at once, by matrix products.
    """

    arms: int
    quadrature: bool = False
    blockwise: bool = False
    accelerator: bool = dataclasses.field(default_factory=lambda: devices.on_accelerator())

    @property
    def heavy(self) -> bool:
        """Whether one participant's trial is already much work."""
        return self.arms > _FEW_ARMS or self.quadrature

    @property
    def participants_last(self) -> bool:
        """Whether participants, and not arms, should be the innermost axis."""
        return self.arms <= _FEW_ARMS

    @property
    def unroll(self) -> int:
        """Several trials in one step let a GPU fuse their kernels. On a CPU that only slows compiling."""
        return 4 if self.accelerator and not self.heavy else 1

    @property
    def checkpoint_policy(self) -> Callable[..., bool]:
        """What the backward pass stores. Computing a trial again is faster than storing most of it."""
        if self.heavy or self.accelerator:
            return jax.checkpoint_policies.save_only_these_names(COSTLY)
        return slow_on_cpu

    def batch_size(self, trials: int) -> int:
        """How many participants of so many trials one core or device should work on at once."""
        states = _STATES_IN_MEMORY
        if self.accelerator:
            widest, states = 4096 if self.heavy else 65_536, 16 * states
        elif self.blockwise:
            widest = 4
        elif self.heavy:
            widest = 16 if self.arms > _FEW_ARMS else 32
        else:
            widest = np.clip(_TRIALS_IN_CACHE // trials, 32, 128)
        return int(2 ** np.floor(np.log2(np.clip(states // (trials * self.arms), 4, widest))))


def slow_on_cpu(primitive: Any, *_: Any, **__: Any) -> bool:
    """A checkpoint policy that stores the results of `exp` and `sqrt`."""
    return primitive.name in ("exp", "sqrt")
