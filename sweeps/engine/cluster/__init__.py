"""Runs sweeps on a Ray cluster, and keeps their results when the cluster is gone."""
