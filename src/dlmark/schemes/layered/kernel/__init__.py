"""Marking under the default key, compiled: one call races and steers a whole batch."""
