"""Sequence models that read one way only: step t's output depends on inputs up to t."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

State = tuple[Tensor, ...]  # each has one row for each sequence


class Core(nn.Module):
    """A step has three parts, so that decoding can share the first two between sequences."""

    def start(self, rows: Tensor) -> State:
        """The state before the first step, for inputs like `rows`, [sequences, width]."""
        return torch.zeros_like(rows), torch.zeros_like(rows)

    def read(self, x: Tensor) -> Tensor:
        """What a step takes from its input: a linear map, with no bias."""
        return x

    def recall(self, state: State) -> State:
        """What a step takes from the one before."""
        return state

    def join(self, read: Tensor, recalled: State) -> tuple[Tensor, State]:
        """The step's output and state."""
        raise NotImplementedError

    def step(self, x: Tensor, state: State) -> tuple[Tensor, State]:
        return self.join(self.read(x), self.recall(state))

    def forward(self, inputs: Tensor) -> Tensor:
        """All steps at once: [steps, sequences, width] to the same."""
        state, outputs = self.start(inputs[0]), []
        for x in inputs:
            output, state = self.step(x, state)
            outputs.append(output)
        return torch.stack(outputs)


class LSTM(Core):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.lstm = nn.LSTM(width, width)

    def read(self, x: Tensor) -> Tensor:
        return F.linear(x, self.lstm.all_weights[0][0])

    def recall(self, state: State) -> State:
        (hidden, cell), (_, weight, input_bias, hidden_bias) = state, self.lstm.all_weights[0]
        return F.linear(hidden, weight, input_bias + hidden_bias), cell

    def join(self, read: Tensor, recalled: State) -> tuple[Tensor, State]:
        gates, cell = recalled
        admit, forget, new, emit = (read + gates).float().chunk(4, dim=1)
        cell = (forget.sigmoid() * cell).addcmul_(admit.sigmoid(), _tanh(new))
        hidden = (emit.sigmoid() * _tanh(cell)).to(read.dtype)
        return hidden, (hidden, cell)

    def forward(self, inputs: Tensor) -> Tensor:
        if not inputs.is_cuda:
            return self.lstm(inputs)[0]
        # Autocast gives cuDNN float16, even if asked for bfloat16, and small gradients vanish.
        with torch.autocast("cuda", enabled=False):
            return self.lstm(inputs.float())[0]


class PeepholeLSTM(Core):
    """Eq. 1 of Kavitha et al. (2023): the gates see the cell, and the output is projected."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.from_input = nn.Linear(width, 4 * width)
        self.from_hidden = nn.Linear(width, 4 * width, bias=False)
        self.peepholes = nn.Parameter(torch.zeros(3, width))
        self.projection = nn.Linear(width, width, bias=False)
        nn.init.eye_(self.projection.weight)  # so it starts out as a plain LSTM

    def read(self, x: Tensor) -> Tensor:
        return F.linear(x, self.from_input.weight)

    def recall(self, state: State) -> State:
        hidden, cell = state
        return F.linear(hidden, self.from_hidden.weight, self.from_input.bias), cell

    def join(self, read: Tensor, recalled: State) -> tuple[Tensor, State]:
        gates, cell = recalled
        admit, forget, new, emit = (read + gates).chunk(4, dim=1)
        peep = self.peepholes.to(new.dtype)
        cell = (forget + peep[1] * cell).sigmoid() * cell + (
            admit + peep[0] * cell
        ).sigmoid() * new.tanh()
        hidden = self.projection((emit + peep[2] * cell).sigmoid() * cell.tanh())
        return hidden, (hidden, cell)


class CausalConvolutions(Core):
    """Gated convolutions over the latest steps, with residual connections."""

    LAYERS = 3
    KERNEL = 3

    def __init__(self, width: int) -> None:
        super().__init__()
        self.layers = nn.ModuleList(
            nn.Linear(self.KERNEL * width, 2 * width) for _ in range(self.LAYERS)
        )

    def start(self, rows: Tensor) -> State:
        return (rows.new_zeros(len(rows), (self.KERNEL - 1) * rows.shape[1]),) * self.LAYERS

    def join(self, read: Tensor, recalled: State) -> tuple[Tensor, State]:
        x, recent = read, []
        for layer, earlier in zip(self.layers, recalled, strict=True):
            window = torch.cat([earlier, x], dim=1)
            recent.append(window[:, x.shape[1] :])
            x = self._add(x, layer(window))
        return x, tuple(recent)

    def forward(self, inputs: Tensor) -> Tensor:
        for layer in self.layers:
            padded = F.pad(inputs, (0, 0, 0, 0, self.KERNEL - 1, 0))
            windows = torch.cat([padded[k : k + len(inputs)] for k in range(self.KERNEL)], dim=2)
            inputs = self._add(inputs, layer(windows))
        return inputs

    @staticmethod
    def _add(x: Tensor, gates: Tensor) -> Tensor:
        return (x + F.glu(gates)) * 0.5**0.5


def _tanh(x: Tensor) -> Tensor:
    """On a CPU, torch's own takes three times as long as a sigmoid."""
    return 2 * (2 * x).sigmoid_() - 1
