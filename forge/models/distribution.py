"""Masked categorical branches and diagonal Gaussians over a policy's `params`."""

import math

import numpy as np
import torch
from torch import Tensor

from forge.kernels.jit import jit
from forge.kernels.softmax import LANES, MASKED, softmax
from forge.spaces import ActionLayout

LOG_STD_RANGE = (-10.0, 3.0)
_LOG_SQRT_TAU = 0.5 * math.log(math.tau)


def sample(
    layout: ActionLayout, params: np.ndarray, mask: np.ndarray, noise: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Draw actions; without noise, take the likeliest.

    params [N, outputs], mask [N, logits], noise uniform [N, at least branches + dimensions]
    -> choices [N, branches], raw draws [N, dimensions], log-probability [N]
    """
    rows, branches, dimensions = len(params), len(layout.branches), layout.dimensions
    greedy = noise is None
    if noise is None:
        noise = np.full((rows, branches + dimensions), 0.5, np.float32)
    choices, log_prob = _choose(params, mask, layout.branches, noise, greedy)
    if not dimensions:
        return choices, np.empty((rows, 0), np.float32), log_prob
    uniform = noise[:, branches : branches + dimensions].clip(1e-7, 1 - 1e-7)
    normal = torch.special.ndtri(torch.from_numpy(uniform)).numpy()
    log_std = params[:, -dimensions:].clip(*LOG_STD_RANGE)
    draws = params[:, layout.logits : -dimensions] + normal * np.exp(log_std)
    return choices, draws, log_prob - (0.5 * normal**2 + log_std + _LOG_SQRT_TAU).sum(1)


def branch_log_probs(layout: ActionLayout, params: Tensor, mask: Tensor) -> list[Tensor]:
    """params [N, outputs], mask [N, logits] -> for each branch, [choices, N].

    Transposed, because a softmax along a short last axis is several times slower.
    """
    if not layout.logits:
        return []
    logits = torch.where(mask, params[:, : layout.logits], float(MASKED)).t().contiguous()
    return [branch.log_softmax(0) for branch in logits.split(layout.branches.tolist())]


def log_prob_and_entropy(
    layout: ActionLayout, params: Tensor, mask: Tensor, choices: Tensor, draws: Tensor
) -> tuple[Tensor, Tensor]:
    """The log-probability [N] of what `sample` gave, and the entropy [N]."""
    log_probs, entropies = [], []
    for index, branch in enumerate(branch_log_probs(layout, params, mask)):
        log_probs.append(branch.gather(0, choices[None, :, index]).squeeze(0))
        entropies.append(-(branch.exp() * branch).sum(0))
    if layout.dimensions:
        mean, log_std = params[:, layout.logits :].chunk(2, 1)
        log_std = log_std.clamp(*LOG_STD_RANGE)
        normal = (draws - mean) / log_std.exp()
        log_probs.append(-(0.5 * normal**2 + log_std + _LOG_SQRT_TAU).sum(1))
        entropies.append((log_std + 0.5 + _LOG_SQRT_TAU).sum(1))
    return sum(log_probs[1:], log_probs[0]), sum(entropies[1:], entropies[0])


def encoded_actions(layout: ActionLayout, choices: Tensor, draws: Tensor) -> Tensor:
    """[N, logits + dimensions]: each branch's choice one-hot, then the draws within -1..1."""
    starts = choices.new_tensor(layout.branches.cumsum() - layout.branches)
    one_hot = draws.new_zeros(len(draws), layout.logits).scatter(1, choices + starts, 1.0)
    return torch.cat([one_hot, draws.clamp(-1, 1)], 1)


@jit
def _choose(
    logits: np.ndarray, mask: np.ndarray, branches: np.ndarray, noise: np.ndarray, greedy: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Invert each branch's distribution function. The choice is legal even for NaN logits."""
    choices = np.zeros((len(logits), len(branches)), np.int64)
    log_prob = np.zeros(len(logits), np.float32)
    both = np.empty((2, mask.shape[1], LANES), np.float32)
    probs, logs = both[0], both[1]
    for first in range(0, len(logits), LANES):
        rows, start = slice(first, first + LANES), 0
        for branch, size in enumerate(branches):
            softmax(logits[rows], mask[rows], start, probs[:size], logs[:size])
            for lane, row in enumerate(range(first, min(first + LANES, len(logits)))):
                choice, left = size if greedy else 0, noise[row, branch]
                for at in range(choice, size):
                    left -= probs[at, lane]
                    choice += not left < 0
                if choice == size or not mask[row, start + choice]:
                    choice = _best(logits[row, start : start + size], mask[row, start:])
                choices[row, branch] = choice
                log_prob[row] += logs[choice, lane]
            start += size
    return choices, log_prob


@jit
def _best(logits: np.ndarray, mask: np.ndarray) -> int:
    """The first of the highest legal logits."""
    best = -1
    for at in range(len(logits)):
        if mask[at] and (best < 0 or logits[at] > logits[best]):
            best = at
    return max(best, 0)
