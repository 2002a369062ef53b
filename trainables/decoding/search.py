"""Beam search and sampling, for many images at once."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from trainables.decoding.prefixes import Prefixes, Tensors, Tiles
from trainables.models.network import TOKEN_BLOCK, CaptionNetwork, Sight
from trainables.vocabulary import END, PAD, START, UNKNOWN, Vocabulary

NEVER = float("-inf")
CPU_TILE, STEADY_TILE, GPU_TILE = 1024, 64, 2048  # rows


class Drafts(NamedTuple):
    tokens: Tensor  # [images, rows, longest] in writing order, then PAD
    log_chances: Tensor  # [images, rows]; beam search alone fills them in

    def mean_log_chances(self) -> Tensor:
        return self.log_chances / ((self.tokens != PAD).sum(-1) + 1)

    def sentences(self, vocabulary: Vocabulary, direction: int) -> list[list[tuple[str, ...]]]:
        """Each image's drafts as words, in reading order."""
        tokens = self.tokens.flip(-1) if direction else self.tokens
        return [[vocabulary.decode(row) for row in rows] for rows in tokens.tolist()]


class _Step(NamedTuple):
    """Where each draft stands. Every tensor is [images, rows]."""

    number: int
    prefixes: Tensor  # its row in the digest of the logits
    ended: Tensor
    log_chances: Tensor


# Gives each new draft's parent (None where it is the same row), token and log-chance so far.
_Choose = Callable[[_Step, Tensors], tuple[Tensor | None, Tensor, Tensor]]


@dataclass(frozen=True)
class Writer:
    """Writes drafts in one direction. A draft that reaches `longest` tokens just stops there.

    With `steady`, an image's drafts can't depend on its neighbours, at some cost in speed.
    """

    network: CaptionNetwork
    sight: Sight
    direction: int
    longest: int
    steady: bool = False

    def beams(self, width: int) -> Drafts:
        def choose(step: _Step, best: Tensors) -> tuple[Tensor, Tensor, Tensor]:
            gains, tokens = (part[step.prefixes] for part in best)
            gains = gains.float().masked_fill_(step.ended[..., None], NEVER)
            gains[..., 0].masked_fill_(step.ended, 0)  # an ended beam goes on as itself, once
            if not step.number:
                gains[:, 1:] = NEVER  # all beams start alike
            totals, picks = (step.log_chances[..., None] + gains).flatten(1).topk(width)
            tokens.masked_fill_(step.ended[..., None], PAD)
            return picks // width, tokens.flatten(1).gather(1, picks), totals

        return self._write(width, lambda logits: _best(logits.log_softmax(-1), width), choose)

    def samples(self, noise: Tensor, temperature: float = 1.0) -> Drafts:
        """`noise` is uniform in [0, 1), [longest, images, rows], and decides every draw."""

        def digest(logits: Tensor) -> Tensors:
            blocks = _blocks((logits if temperature == 1 else logits.div_(temperature)).softmax(-1))
            return blocks, blocks.sum(-2)

        def choose(step: _Step, chances: Tensors) -> tuple[None, Tensor, Tensor]:
            tokens, going = torch.full_like(step.prefixes, PAD), ~step.ended
            tokens[going] = _draw(chances, step.prefixes[going], noise[step.number][going])
            return None, tokens, step.log_chances

        return self._write(noise.shape[2], digest, choose)

    @property
    def _tiles(self) -> Tiles:
        most = GPU_TILE if self.sight.summary.is_cuda else STEADY_TILE if self.steady else CPU_TILE
        return Tiles(most if self.steady else 16, most)

    @torch.no_grad()
    def _write(self, rows: int, digest: Callable[[Tensor], Tensors], choose: _Choose) -> Drafts:
        count, device = len(self.sight.summary), self.sight.summary.device
        tree = Prefixes(self.network, self.sight, self.direction, self._tiles)
        images = torch.arange(count, device=device)[:, None]
        prefixes = images.repeat(1, rows)
        latest = torch.full_like(prefixes, START)
        tokens = torch.full((count, rows, self.longest), PAD, device=device)
        totals = torch.zeros(count, rows, device=device)

        def allowed(logits: Tensor) -> Tensors:
            logits[:, [PAD, START, UNKNOWN] if number else [PAD, START, UNKNOWN, END]] = NEVER
            logits[:, self.network.architecture.tokens :] = NEVER
            return digest(logits)

        for number in range(self.longest):
            ended = (latest == END) | (latest == PAD)
            going = (~ended).nonzero(as_tuple=True)
            if not len(going[0]):
                break
            numbers, digested = tree.extend(prefixes[going], latest[going], allowed)
            prefixes = torch.zeros_like(prefixes).index_put_(going, numbers)
            parents, latest, totals = choose(_Step(number, prefixes, ended, totals), digested)
            if parents is not None:
                prefixes, tokens = prefixes[images, parents], tokens[images, parents]
            tokens[..., number] = latest.masked_fill(latest == END, PAD)
        return Drafts(tokens, totals)


def _blocks(values: Tensor) -> Tensor:
    """[..., outputs] to [..., outputs / block, block]: column j holds tokens j, j + block, ..."""
    return values.unflatten(-1, (-1, TOKEN_BLOCK))


def _best(values: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """`topk`, quicker: the best tokens can only lie in the columns with the best maxima."""
    blocks = _blocks(values)
    columns = blocks.amax(-2).topk(count).indices
    contenders = blocks.gather(-1, columns[:, None].expand(-1, blocks.shape[1], -1))
    best, places = contenders.flatten(-2).topk(count)
    return best, places // count * TOKEN_BLOCK + columns.gather(-1, places % count)


def _draw(chances: Tensors, rows: Tensor, noise: Tensor) -> Tensor:
    """Draws a column by its total, then a token in it, which is quicker than one long sum."""

    def invert(weights: Tensor, share: Tensor) -> tuple[Tensor, Tensor]:
        running = weights.double().cumsum(-1)  # a GPU's rounding varies with the batch
        point = share.clamp(1e-6, 1 - 1e-6) * running[:, -1:]
        index = torch.searchsorted(running, point).clamp_max_(weights.shape[-1] - 1)
        return index, (running.gather(-1, index) - point) / weights.gather(-1, index)

    blocks, column_totals = chances
    column, rest = invert(column_totals[rows], noise[:, None])
    block, _ = invert(blocks[rows, :, column[:, 0]], rest)
    return (block * TOKEN_BLOCK + column)[:, 0]
