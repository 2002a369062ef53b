"""Swarm searchers and a scheduler for Ray Tune. They work with any trainable."""

from searchers.scheduler import SwarmScheduler
from searchers.searcher import HHOSearch, MFOSearch, NMFOSearch, OHHOSearch, SwarmSearch

__all__ = ["HHOSearch", "MFOSearch", "NMFOSearch", "OHHOSearch", "SwarmScheduler", "SwarmSearch"]
