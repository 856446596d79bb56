"""The test report on a provider's own model, prompts and key."""
