"""Pretrained networks that turn images into features, and the cache of those features."""
