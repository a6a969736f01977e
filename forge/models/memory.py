"""The default policies' GRU, which can take whole runs of steps in one call."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional


class Memory(nn.GRUCell):
    def unroll(self, features: Tensor, state: Tensor, steps: Sequence[int]) -> Tensor:
        """features [N, inputs], first states [steps[0], width] -> each row's next state [N, width].

        Rows are ordered by step. Step t has `steps[t]` rows, which continue the first rows of the
        step before. Without `steps`, all rows are one step.
        """
        sizes, states = [2 * self.hidden_size, self.hidden_size], []
        # The inputs' share of the gates needs no order, so it is one large product.
        from_inputs = functional.linear(features, self.weight_ih, self.bias_ih)
        for now in from_inputs.split(list(steps)) if steps else [from_inputs]:
            state = state if len(now) == len(state) else state[: len(now)]
            gates, news = now.split(sizes, 1)
            own_gates, own = functional.linear(state, self.weight_hh, self.bias_hh).split(sizes, 1)
            reset, keep = (gates + own_gates).sigmoid_().chunk(2, 1)
            state = torch.lerp(torch.addcmul(news, reset, own).tanh_().float(), state, keep.float())
            states.append(state)
        return torch.cat(states) if len(states) > 1 else state
