"""Scanning a corpus, on local cores or on Ray, in shards that are each done once."""
