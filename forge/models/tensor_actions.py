"""`distribution.sample` and `ActionLayout.decode` in plain torch, for tensors on any device."""

import numpy as np
import torch
from torch import Tensor

from forge.models.distribution import LOG_STD_RANGE, branch_log_probs, log_prob_and_entropy
from forge.spaces import ActionLayout, box_scaling


class TensorActions:
    def __init__(self, layout: ActionLayout, device: torch.device) -> None:
        self._layout, self._constants = layout, {}
        for leaf in layout.leaves:
            parts = [leaf.low.ravel().astype(np.int64)] if leaf.categorical else box_scaling(leaf)
            self._constants[leaf.key] = [torch.tensor(part, device=device) for part in parts]
        self._dtypes = {key: torch.from_numpy(one).dtype for key, one in layout.allocate(1).items()}

    def sample(self, params: Tensor, mask: Tensor, noise: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """params [N, outputs], mask [N, logits], noise uniform [N, at least branches + dimensions]
        -> choices [N, branches], raw draws [N, dimensions], log-probability [N]
        """
        layout, branches = self._layout, len(self._layout.branches)
        choices = noise.new_empty((len(noise), branches), dtype=torch.int64)
        for index, log_probs in enumerate(branch_log_probs(layout, params, mask)):
            below = log_probs.exp().cumsum(0)
            # Short of the total, so that rounding never reaches past the last legal choice.
            drawn = noise[:, index].clamp(max=1 - 1e-6) * below[-1]
            choices[:, index] = (below <= drawn).sum(0)
        mean, log_std = params[:, layout.logits :].tensor_split(2, 1)
        uniform = noise[:, branches : branches + layout.dimensions].clamp(1e-7, 1 - 1e-7)
        normal = 2**0.5 * (2 * uniform - 1).erfinv()
        draws = mean + normal * log_std.clamp(*LOG_STD_RANGE).exp()
        return choices, draws, log_prob_and_entropy(layout, params, mask, choices, draws)[0]

    def decode(self, choices: Tensor, draws: Tensor) -> dict[str, Tensor]:
        """The space's own values, [N, *shape] by leaf key."""
        table = {}
        for leaf in self._layout.leaves:
            if leaf.categorical:
                values = choices[:, : leaf.size] + self._constants[leaf.key][0]
                choices = choices[:, leaf.size :]
            else:
                centre, reach, low, high = self._constants[leaf.key]
                values = centre + draws[:, : leaf.size].nan_to_num() * reach
                values = (values if leaf.dtype.kind == "f" else values.round()).clamp(low, high)
                draws = draws[:, leaf.size :]
            table[leaf.key] = values.to(self._dtypes[leaf.key]).reshape(-1, *leaf.shape)
        return table
