"""The baseline: the same network, trained and decoded as a PyTorch tutorial would."""

import copy

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn
from torch.utils.data import DataLoader

from trainables.models.attention import HEADS
from trainables.vocabulary import END, PAD, START, UNKNOWN


class PlainNetwork(nn.Module):
    """Holds a copy of a CaptionNetwork's weights, and uses none of its code."""

    def __init__(self, network):
        super().__init__()
        self.parts = copy.deepcopy(network).requires_grad_()
        self.dropout = nn.Dropout(network.dropout_rate)

    def look(self, features):
        parts = self.parts
        features = self.dropout((features - parts.feature_mean) * parts.feature_scale)
        summary = parts.read_image(features[:, 0])
        cells = F.gelu(parts.read_cells(features[:, 1:])) + parts.cell_positions
        summary, cells = (F.layer_norm(x, x.shape[-1:]) for x in (summary, cells))
        keys, values = parts.attention.key_and_value(cells).chunk(2, dim=-1)
        return summary, _heads(keys), _heads(values)

    def embed(self, tokens):
        table = self.parts.embedding
        return self.dropout(F.embedding(tokens, table) * table.shape[1] ** 0.5)

    def logits(self, hidden, keys, values):
        """`hidden` is [images, words, width]."""
        parts = self.parts
        queries = _heads(F.linear(hidden, parts.attention.query.flatten(0, 1)))
        seen = F.scaled_dot_product_attention(queries, keys, values).transpose(1, 2).flatten(2)
        state = parts.norm(parts.mix(hidden) + seen @ parts.attention.output.flatten(0, 1))
        return F.linear(self.dropout(state), parts.embedding, parts.token_bias)

    def loss(self, features, directions, smoothing):
        """`directions` holds each direction's padded captions, with START and END."""
        summary, keys, values = self.look(features)
        losses = []
        for core, tokens in zip(self.parts.cores, directions, strict=True):
            inputs = self.embed(tokens[:, :-1]) + self.dropout(summary)[:, None]
            hidden = core.lstm(inputs.transpose(0, 1))[0].transpose(0, 1)
            logits = self.logits(hidden, keys, values).flatten(0, 1)
            targets = tokens[:, 1:].flatten()
            losses.append(
                F.cross_entropy(logits, targets, ignore_index=PAD, label_smoothing=smoothing)
            )
        return torch.stack(losses).mean()

    @torch.no_grad()
    def caption(self, features, longest, width):
        """One image's best beam from either direction, as token numbers in reading order."""
        sight = self.look(features[None])
        best = []
        for direction, core in enumerate(self.parts.cores):
            for total, tokens in self._beams(core.lstm, *sight, longest, width):
                best.append((total / (len(tokens) + 1), tokens[::-1] if direction else tokens))
        return max(best)[1]

    def _beams(self, lstm, summary, keys, values, longest, width):
        beams, ended = [(0.0, [START])], []
        state = (torch.zeros_like(summary),) * 2
        for step in range(longest):
            latest = torch.tensor([tokens[-1] for _, tokens in beams], device=summary.device)
            state = torch.lstm_cell(self.embed(latest) + summary, state, *lstm.all_weights[0])
            logits = self.logits(state[0][None], keys, values)[0]
            logits[:, [PAD, START, UNKNOWN] if step else [PAD, START, UNKNOWN, END]] = -torch.inf
            logits[:, self.parts.architecture.tokens :] = -torch.inf
            totals = logits.log_softmax(1) + logits.new_tensor([[total] for total, _ in beams])
            scores, places = totals.flatten().topk(width)
            options = [(total, None, tokens) for total, tokens in ended]
            for total, place in zip(scores.tolist(), places.tolist(), strict=True):
                parent, token = divmod(place, logits.shape[1])
                if token == END:
                    options.append((total, None, beams[parent][1]))
                else:
                    options.append((total, parent, [*beams[parent][1], token]))
            kept = sorted(options, key=lambda option: -option[0])[:width]
            ended = [(total, tokens) for total, parent, tokens in kept if parent is None]
            beams = [(total, tokens) for total, parent, tokens in kept if parent is not None]
            if not beams:
                break
            parents = [parent for _, parent, _ in kept if parent is not None]
            state = tuple(part[parents] for part in state)
        return [(total, tokens[1:]) for total, tokens in ended + beams]


class PlainTrainer:
    """A DataLoader over cached features, one caption to a row, in float32."""

    def __init__(self, network, features, text, settings):
        self.network, self.settings = PlainNetwork(network), settings
        self.average = AveragedModel(self.network, multi_avg_fn=get_ema_multi_avg_fn(0.98))
        self.optimiser = torch.optim.AdamW(
            self.network.parameters(), settings.lr, (0.9, 0.98), weight_decay=settings.weight_decay
        )
        owners = np.repeat(np.arange(len(text)), np.diff(text.image_starts))
        captions = np.split(text.tokens, text.caption_starts[1:-1])
        rows = [(features[i], tokens.tolist()) for i, tokens in zip(owners, captions, strict=True)]
        per_step = round(settings.batch_size * len(rows) / len(text))
        self.loader = DataLoader(rows, per_step, shuffle=True, collate_fn=collate)

    def train(self, batches):
        """Returns the number of captions that it learned from."""
        device, count = self.network.parts.embedding.device, 0
        for features, directions in batches:
            directions = [tokens.to(device) for tokens in directions]
            self.network.train().loss(
                features.to(device), directions, self.settings.label_smoothing
            ).backward()
            nn.utils.clip_grad_norm_(self.network.parameters(), 1.0)
            self.optimiser.step()
            self.optimiser.zero_grad()
            self.average.update_parameters(self.network)
            count += len(features)
        return count


def collate(rows):
    features, captions = zip(*rows, strict=True)
    directions = [
        pad_sequence([torch.tensor([START, *c[::way], END]) for c in captions], True, PAD)
        for way in (1, -1)
    ]
    return torch.stack(features), directions


def _heads(x):
    return x.unflatten(-1, (HEADS, -1)).transpose(1, 2)
