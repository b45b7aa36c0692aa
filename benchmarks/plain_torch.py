"""The baselines: what a competent torch user would write, for a network with one logit."""

import itertools
import math
import random
import time

import numpy as np
import torch
from torch.nn import functional


class Plain:
    def __init__(self, model, variants, device="cpu"):
        self.model, self.device = model.to(device), device
        self.columns = list(variants.sensitive)
        self.grids = [variants.domain.axes[column].grid().tolist() for column in self.columns]
        self.settings = torch.tensor(list(itertools.product(*self.grids)), device=device)
        self.low, self.high = (
            torch.tensor(each, device=device).float()
            for each in (variants.domain.low, variants.domain.high)
        )
        self.reach = torch.ones_like(self.low)
        self.reach[self.columns] = math.inf
        is_stack = isinstance(model, torch.nn.Sequential)
        self.layers = [(each.weight, each.bias) for each in model[::2]] if is_stack else None

    def logits(self, x):
        if self.layers is None:
            return self.model(x.reshape(-1, x.shape[-1])).view(x.shape[:-1])
        for weight, bias in self.layers[:-1]:
            x = functional.linear(x, weight, bias).relu_()
        return functional.linear(x, *self.layers[-1])[..., 0]

    def variant_predictions(self, rows):
        x = rows[:, None].repeat(1, len(self.settings), 1)
        x[:, :, self.columns] = self.settings
        return self.logits(x) > 0

    def ready_made(self, rows):
        """What ``count_idis`` is given, outside the timing."""
        return torch.tensor(rows, device=self.device)

    def own_places(self, rows):
        return (rows[:, self.columns] - self.settings[0]).long().unbind(1)

    @torch.inference_mode()
    def count_idis(self, rows, batch):
        """For each attribute, and for all together."""
        counts = torch.zeros(len(self.columns) + 1, dtype=torch.int64, device=self.device)
        for chunk in rows.split(batch):
            answers = self.variant_predictions(chunk).view(-1, *map(len, self.grids))
            own = self.own_places(chunk)
            row = torch.arange(len(chunk), device=self.device)
            # Each attribute alone is a line through the grid of answers: no second forward pass.
            lines = [answers[row, *own[:i], :, *own[i + 1 :]] for i in range(len(own))]
            for i, seen in enumerate([*lines, answers.flatten(1)]):
                counts[i] += (seen.any(1) & ~seen.all(1)).sum()
        return counts.tolist()

    @torch.inference_mode()
    def is_idi(self, row):
        answers = self.variant_predictions(row[None])
        return bool(answers.any()) and not answers.all()

    def optimiser(self):
        return torch.optim.Adam(self.model.parameters(), lr=3e-3, weight_decay=5e-4, fused=True)

    def train_step(self, optimiser, rows, labels):
        optimiser.zero_grad()
        loss = functional.binary_cross_entropy_with_logits(self.logits(rows), labels)
        loss.backward()
        optimiser.step()
        return loss.detach()

    def algorithm_1(self, row, label, steps=10):
        """Each point that one row's search visits, its answer, and whether that has changed."""
        low, high = self.low.maximum(row - self.reach), self.high.minimum(row + self.reach)
        first, gradient = self._gradient(row, label)
        for _ in range(steps):
            moved = (row + gradient.sign()).clamp(low, high)
            if moved.equal(row):
                return
            row = moved
            answer, gradient = self._gradient(row, label)
            yield row, answer, answer != first
            if answer != first:
                return

    def batched_algorithm_1(self, rows, labels, steps=10):
        """Where each row's search ends, and whether its answer has changed there."""
        low, high = self.low.maximum(rows - self.reach), self.high.minimum(rows + self.reach)
        first = None
        for steps_left in reversed(range(steps + 1)):
            logits = self.logits(rows := rows.detach().requires_grad_())
            first = logits > 0 if first is None else first
            flipped = (logits > 0) != first
            if steps_left:
                loss = functional.binary_cross_entropy_with_logits(logits, labels, reduction="sum")
                moved = (rows + torch.autograd.grad(loss, rows)[0].sign()).clamp(low, high)
                rows = rows.where(flipped[:, None], moved)
        return rows.detach().cpu(), flipped.cpu()

    def instance(self, row, label):
        return next((point for point, _, flipped in self.algorithm_1(row, label) if flipped), None)

    def algorithm_2(self, rows, labels, batch_rows=128, eta=0.3):
        """One pass. A row is searched only while its batch has room for an instance."""
        optimiser, batch, instances = self.optimiser(), [], 0
        for number, (row, label) in enumerate(zip(rows, labels, strict=True), 1):
            batch.append((row, label))
            has_room = instances < math.floor(eta * batch_rows) and len(batch) < batch_rows
            if has_room and (instance := self.instance(row, label)) is not None:
                batch.append((instance, label))
                instances += 1
            if len(batch) == batch_rows or number == len(rows):
                self.train_step(optimiser, *map(torch.stack, zip(*batch, strict=True)))
                batch, instances = [], 0

    def search(self, rows, labels, seconds, restarts=32):
        """The ``ruler`` strategy, a row at a time: its distinct IDIs."""
        found, deadline = set(), time.perf_counter() + seconds
        free = [column for column in range(rows.shape[1]) if column not in self.columns]
        for point, label in zip(rows, labels, strict=True):
            for _ in range(restarts):
                visited = [point, *(each for each, _, _ in self.algorithm_1(point, label))]
                idis = [each for each in visited if self.is_idi(each)]
                found.update(tuple(each.tolist()) for each in idis)
                if time.perf_counter() >= deadline:
                    return found
                point, column = (idis or visited)[-1].clone(), random.choice(free)
                step = random.choice((-1, 1))
                point[column] += (
                    step if self.low[column] <= point[column] + step <= self.high[column] else -step
                )
                with torch.no_grad():
                    label = (self.logits(point) > 0).float()
        return found

    def _gradient(self, row, label):
        row = row.detach().requires_grad_()
        logit = self.logits(row)
        loss = functional.binary_cross_entropy_with_logits(logit, label)
        return logit.item() > 0, torch.autograd.grad(loss, row)[0]


class PlainEncoded(Plain):
    """For a network on scaled and one-hot input. Its rows come encoded, with their own places."""

    def __init__(self, model, spec, device="cpu"):
        super().__init__(model, spec.variants, device)
        self.encoding, self.variants = spec.encoding, spec.variants
        is_varied = np.isin(spec.encoding.source, self.columns)
        rows = np.zeros((len(self.settings), len(self.low)), np.float32)
        rows[:, self.columns] = self.settings.cpu()
        self.kept = torch.tensor(~is_varied, device=device)
        self.inputs = torch.tensor(spec.encoding.encode(rows) * is_varied, device=device)
        self.buffer = self.inputs.new_empty(0)

    def ready_made(self, rows):
        places = self.variants.domain.indices(rows)[:, self.columns].astype(np.float32)
        return super().ready_made(np.hstack([self.encoding.encode(rows), places]))

    def own_places(self, rows):
        return rows[:, self.encoding.width :].long().unbind(1)

    def variant_predictions(self, rows):
        """One addition into memory that is used again is the quickest way to make the variants."""
        if len(self.buffer) < len(rows):
            self.buffer = self.inputs.new_empty(len(rows), *self.inputs.shape)
        fixed = rows[:, None, : self.encoding.width] * self.kept
        return self.logits(torch.add(fixed, self.inputs, out=self.buffer[: len(rows)])) > 0
