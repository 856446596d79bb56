"""The schemes of the paper, and those that came before the default key."""
