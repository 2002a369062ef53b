"""Redoes the papers' studies: searchers at equal compute, and decoders, over several seeds."""
