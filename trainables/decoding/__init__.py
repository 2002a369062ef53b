"""From a trained network to captions: beam search, sampling, and consensus among them."""
