"""Tracing a text to the logged answers that it came from. docs/trace.md describes it."""
