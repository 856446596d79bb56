"""Adapters for other libraries' generation loops. Import the one that you need."""
