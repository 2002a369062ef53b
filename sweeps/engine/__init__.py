"""Describes a sweep, runs it, and records it."""
