"""Writing marked text. This needs PyTorch, which the `generate` extra installs."""
