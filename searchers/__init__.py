"""Swarm searchers for Ray Tune."""
