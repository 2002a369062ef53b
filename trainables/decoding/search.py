"""Beam search and sampling, for many images at once."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from trainables.models.cores import State
from trainables.models.network import TOKEN_BLOCK, CaptionNetwork, Sight
from trainables.vocabulary import END, PAD, START, UNKNOWN, Vocabulary

NEVER = float("-inf")


class Drafts(NamedTuple):
    tokens: Tensor  # [images, rows, longest] in writing order, then PAD
    log_chances: Tensor  # [images, rows]; beam search alone fills them in

    def mean_log_chances(self) -> Tensor:
        return self.log_chances / ((self.tokens != PAD).sum(-1) + 1)

    def sentences(self, vocabulary: Vocabulary, direction: int) -> list[list[tuple[str, ...]]]:
        """Each image's drafts as words, in reading order."""
        tokens = self.tokens.flip(-1) if direction else self.tokens
        return [[vocabulary.decode(row) for row in rows] for rows in tokens.tolist()]


class _Progress(NamedTuple):
    """The images that are still being written."""

    images: Tensor  # [images]: their places in the batch
    latest: Tensor  # [images, rows]: the last token, which is END or PAD once a row is done
    drafts: Drafts

    @property
    def ended(self) -> Tensor:
        return (self.latest == END) | (self.latest == PAD)


# From a step's number and logits [images, rows, outputs] to each new row's parent (None where it
# is the same row), its token and its log-chance so far.
_Choose = Callable[[int, Tensor, _Progress], tuple[Tensor | None, Tensor, Tensor]]


@dataclass(frozen=True)
class Writer:
    """Writes drafts in one direction. A draft that reaches `longest` tokens just stops there.

    Kernels round differently for different shapes. With `steady`, finished images stay in the
    batch, so an image's drafts can't depend on its neighbours; without, they leave, for speed.
    """

    network: CaptionNetwork
    sight: Sight
    direction: int
    longest: int
    steady: bool = False

    def beams(self, width: int) -> Drafts:
        def choose(step: int, logits: Tensor, at: _Progress) -> tuple[Tensor, Tensor, Tensor]:
            gains, tokens = _best(logits.log_softmax(-1), width)
            gains = gains.float().masked_fill_(at.ended[..., None], NEVER)
            gains[..., 0].masked_fill_(at.ended, 0)  # an ended beam goes on as itself, once
            if not step:
                gains[:, 1:] = NEVER  # all beams start alike
            totals, picks = (at.drafts.log_chances[..., None] + gains).flatten(1).topk(width)
            tokens.masked_fill_(at.ended[..., None], PAD)
            return picks // width, tokens.flatten(1).gather(1, picks), totals

        return self._write(width, choose)

    def samples(self, noise: Tensor, temperature: float = 1.0) -> Drafts:
        """`noise` is uniform in [0, 1), [longest, images, rows], and decides every draw."""

        def choose(step: int, logits: Tensor, at: _Progress) -> tuple[None, Tensor, Tensor]:
            chances = (logits if temperature == 1 else logits.div_(temperature)).softmax(-1)
            tokens = _draw(chances, noise[step, at.images])
            return None, tokens.masked_fill_(at.ended, PAD), at.drafts.log_chances

        return self._write(noise.shape[2], choose)

    @torch.no_grad()
    def _write(self, rows: int, choose: _Choose) -> Drafts:
        sight, device = self.sight, self.sight.summary.device
        count = len(sight.summary)
        done = Drafts(
            torch.full((count, rows, self.longest), PAD, device=device),
            torch.zeros(count, rows, device=device),
        )
        at = _Progress(
            torch.arange(count, device=device),
            torch.full((count, rows), START, device=device),
            Drafts(done.tokens.clone(), done.log_chances.clone()),
        )
        state: State | None = None
        for step in range(self.longest):
            logits, state = self.network.step(sight, self.direction, at.latest, state)
            logits[:, [PAD, START, UNKNOWN] if step else [PAD, START, UNKNOWN, END]] = NEVER
            logits[:, self.network.architecture.tokens :] = NEVER
            parents, latest, totals = choose(step, logits.view(*at.latest.shape, -1), at)
            tokens = at.drafts.tokens
            if parents is not None:
                sources = parents + rows * torch.arange(len(parents), device=device)[:, None]
                state = tuple(part.index_select(0, sources.flatten()) for part in state)
                tokens = tokens.flatten(0, 1).index_select(0, sources.flatten()).view_as(tokens)
            tokens[..., step] = latest.masked_fill(latest == END, PAD)
            at = _Progress(at.images, latest, Drafts(tokens, totals))

            busy = (~at.ended).any(1).nonzero()[:, 0]
            if not len(busy):
                break
            if not self.steady and len(busy) <= 0.85 * len(at.images):
                done.tokens[at.images], done.log_chances[at.images] = at.drafts
                at = _Progress(at.images[busy], latest[busy], Drafts(tokens[busy], totals[busy]))
                sight = sight.select(busy)
                state = tuple(part.unflatten(0, (-1, rows))[busy].flatten(0, 1) for part in state)
        done.tokens[at.images], done.log_chances[at.images] = at.drafts
        return done


def beam_captions(
    network: CaptionNetwork, sight: Sight, vocabulary: Vocabulary, longest: int, width: int
) -> list[tuple[str, ...]]:
    """For each image, the beam of either direction with the best mean log-chance."""
    drafts = [Writer(network, sight, d, longest).beams(width) for d in range(len(network.cores))]
    best = torch.cat([d.mean_log_chances() for d in drafts], dim=1).argmax(1)
    tokens = torch.cat(
        [d.tokens.flip(-1) if back else d.tokens for back, d in enumerate(drafts)], 1
    )
    return [vocabulary.decode(row) for row in tokens[range(len(best)), best].tolist()]


def _blocks(values: Tensor) -> Tensor:
    """[..., outputs] to [..., outputs / block, block]: column j holds tokens j, j + block, ..."""
    return values.unflatten(-1, (-1, TOKEN_BLOCK))


def _columns(blocks: Tensor, columns: Tensor) -> Tensor:
    return blocks.gather(-1, columns[..., None, :].expand(*blocks.shape[:-1], -1))


def _best(values: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """`topk`, quicker: the best tokens can only lie in the columns with the best maxima."""
    blocks = _blocks(values)
    columns = blocks.amax(-2).topk(count).indices
    best, places = _columns(blocks, columns).flatten(-2).topk(count)
    return best, places // count * TOKEN_BLOCK + columns.gather(-1, places % count)


def _draw(chances: Tensor, noise: Tensor) -> Tensor:
    """Draws a column by its total, then a token in it, which is quicker than one long sum."""

    def invert(weights: Tensor, share: Tensor) -> tuple[Tensor, Tensor]:
        running = weights.cumsum(-1)
        point = share.clamp(1e-6, 1 - 1e-6) * running[..., -1:]
        index = torch.searchsorted(running, point).clamp_max_(weights.shape[-1] - 1)
        return index, (running.gather(-1, index) - point) / weights.gather(-1, index)

    blocks = _blocks(chances)
    column, rest = invert(blocks.sum(-2).float(), noise[..., None])
    row, _ = invert(_columns(blocks, column)[..., 0].float(), rest)
    return (row * TOKEN_BLOCK + column)[..., 0]
