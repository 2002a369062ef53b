"""Training in plain PyTorch, and the adapter that joins it to Ray Tune."""
