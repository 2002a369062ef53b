"""Trials' checkpoints, in a folder or a bucket that every node can reach."""

import contextlib
import json
import uuid
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple

import safetensors.torch
import torch
from pyarrow import fs
from torch import Tensor

FORMAT_VERSION = 1
TUNE_FOLDER = "tune"

# What a paused trial goes on from, its best weights so far, and those after self-critical training.
Kind = Literal["state", "best", "polished"]


class Checkpoint(NamedTuple):
    tensors: dict[str, Tensor]
    facts: dict[str, Any]


@dataclass(frozen=True)
class CheckpointStore:
    location: str  # an absolute path, or a URI such as s3://bucket/folder

    def __reduce__(self) -> tuple[Any, ...]:
        return CheckpointStore, (self.location,)  # each node connects with its own credentials

    @cached_property
    def _root(self) -> tuple[fs.FileSystem, str]:
        if "://" in self.location:
            return fs.FileSystem.from_uri(self.location)
        return fs.LocalFileSystem(), self.location

    def save(self, trial: int, kind: Kind, checkpoint: Checkpoint) -> None:
        facts = json.dumps({"format": FORMAT_VERSION, **checkpoint.facts}).encode()
        tensors = {
            name: t.to("cpu", copy=True).contiguous() for name, t in checkpoint.tensors.items()
        }
        tensors["facts"] = torch.frombuffer(bytearray(facts), dtype=torch.uint8)
        self.write(_name(trial, kind), safetensors.torch.save(tensors))

    def load(self, trial: int, kind: Kind) -> Checkpoint | None:
        """None if it is missing or cut off. Training repeats exactly, so it can be made again."""
        try:
            tensors = safetensors.torch.load(self.read(_name(trial, kind)))
        except (FileNotFoundError, safetensors.SafetensorError):
            return None
        return Checkpoint(tensors, json.loads(tensors.pop("facts").numpy().tobytes()))

    def discard(self, trial: int, kind: Kind) -> None:
        self.delete(_name(trial, kind))

    def write(self, name: str, content: bytes) -> None:
        """Readers see the old content or the new, never a part."""
        system, folder = self._root
        if system.type_name != "local":  # an upload is atomic already
            with system.open_output_stream(f"{folder}/{name}") as stream:
                stream.write(content)
            return
        system.create_dir(folder)
        scratch = f"{name}.{uuid.uuid4().hex[:8]}.part"
        try:
            with system.open_output_stream(f"{folder}/{scratch}") as stream:
                stream.write(content)
            system.move(f"{folder}/{scratch}", f"{folder}/{name}")
        finally:
            self.delete(scratch)

    def read(self, name: str) -> bytes:
        system, folder = self._root
        with system.open_input_file(f"{folder}/{name}") as stream:
            return stream.read()

    def delete(self, name: str) -> None:
        system, folder = self._root
        with contextlib.suppress(FileNotFoundError):
            system.delete_file(f"{folder}/{name}")

    def clear_leftovers(self) -> None:
        """Removes Tune's own files and what killed writers left. Call it while nothing writes."""
        system, folder = self._root
        for file in system.get_file_info(fs.FileSelector(folder, allow_not_found=True)):
            if file.extension == "part":
                self.delete(file.base_name)
            elif file.base_name == TUNE_FOLDER:
                system.delete_dir(file.path)


def _name(trial: int, kind: Kind) -> str:
    return f"trial-{trial}.{kind}.safetensors"
