"""The captioner: data, encoders, models, training and scores."""
