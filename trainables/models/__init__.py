"""The captioning network and its parts. They need torch alone."""
