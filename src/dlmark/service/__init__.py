"""Detection over HTTP. This needs the `serve` extra."""
