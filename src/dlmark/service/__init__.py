"""Detection, and marked text through OpenAI's API, over HTTP. This needs the `serve` extra."""
