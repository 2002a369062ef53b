"""Tuning tasks: learning curves of 50 steps over a unit cube, from LCBench and TaskSet."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from ray import tune

STEPS = 50
DIMENSIONS = {"surrogate": 7, "table": 7, "taskset": 8}


@dataclass(frozen=True)
class Task:
    folder: Path
    kind: str
    id: str
    best: float
    median: float

    def space(self) -> dict[str, Any]:
        return {f"u{axis}": tune.uniform(0, 1) for axis in range(DIMENSIONS[self.kind])}

    def curves(self) -> Callable[[np.ndarray], np.ndarray]:
        """Point -> losses, for one run: a table gives out each of its rows once."""
        if self.kind == "surrogate":
            # The model invents impossible scores in the corners of its full box.
            return lambda point: self._lcbench(0.1 + 0.8 * point)
        if self.kind == "table":
            rows = np.random.default_rng(0).random((2000, 7))
            take = _nearest_unused(rows)
            return lambda point: self._lcbench(rows[take(point)])
        rows, losses = _taskset(self.folder)
        take = _nearest_unused(rows)
        return lambda point: losses[self.id][take(point)]

    def regret(self, loss: np.ndarray) -> np.ndarray:
        return np.clip((loss - self.best) / (self.median - self.best), 0, 1)

    def _lcbench(self, point: np.ndarray) -> np.ndarray:
        model, datasets = _lcbench_model(self.folder)
        batch, rate, momentum, decay, layers, units, dropout = point
        inputs = np.empty((STEPS, 8), np.float32)
        inputs[:, 0] = np.arange(2, STEPS + 2)
        inputs[:, 1:] = (
            round(16 * 32**batch),
            1e-4 * 1000**rate,
            0.1 + 0.89 * momentum,
            1e-5 + (0.1 - 1e-5) * decay,
            min(1 + int(5 * layers), 5),
            round(64 * 16**units),
            dropout,
        )
        dataset = np.full((STEPS, 1), datasets[self.id], np.int32)
        return 100 - model.run(None, {"x_cat": dataset, "x_cont": inputs})[0][:, 1]


def read_tasks(folder: Path, group: str) -> list[Task]:
    return [
        Task(folder, task["kind"], task["id"], task["best"], task["median"])
        for task in json.loads((folder / "tasks.json").read_text())
        if task["group"] == group
    ]


def _nearest_unused(rows: np.ndarray) -> Callable[[np.ndarray], int]:
    used = np.zeros(len(rows), bool)

    def take(point: np.ndarray) -> int:
        row = int(np.where(used, np.inf, ((rows - point) ** 2).sum(axis=1)).argmin())
        used[row] = True
        return row

    return take


@cache
def _lcbench_model(folder: Path) -> tuple[onnxruntime.InferenceSession, dict[str, int]]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    encoding = json.loads((folder / "lcbench_encoding.json").read_text())
    model = onnxruntime.InferenceSession(folder / "lcbench.onnx", options)
    return model, encoding["OpenML_task_id"]


@cache
def _taskset(folder: Path) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    with np.load(folder / "taskset.npz") as file:
        is_beta = np.char.startswith(file["hp_names"], "beta")
        logs = np.log10(np.where(is_beta, 1 - file["hp"], file["hp"]))
        losses = np.fmin(file["valid_loss"][:, :, 1:], 10)  # fmin turns NaN into 10 too
        rows = (logs - logs.min(axis=0)) / np.ptp(logs, axis=0)
        return rows, dict(zip(file["tasks"], losses, strict=True))
