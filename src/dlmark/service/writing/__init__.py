"""Marked text for many callers at once. A route may import `messages` without PyTorch."""
