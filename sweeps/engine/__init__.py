"""Describes a sweep, runs it, and records it."""

from sweeps.engine.sweep import Sweep

__all__ = ["Sweep"]
