"""Reads and checks captioned images."""
