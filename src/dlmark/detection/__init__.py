"""Finding the mark in a text. Nothing here imports PyTorch."""
