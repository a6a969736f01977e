from torch import nn

from forge import Outputs, Trinity


class Linear(nn.Module):
    def __init__(self, spec):
        super().__init__()
        self.spec, self.layer = spec, nn.Linear(spec.input_size, spec.output_size + 1)

    def forward(self, inputs):
        out = self.layer(self.spec.flatten(inputs.obs))
        return Outputs(out[:, :-1], out[:, -1])


class LinearTrinity(Trinity):
    def build_policy(self, config, spec):
        return Linear(spec)
