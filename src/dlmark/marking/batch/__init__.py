"""The fast path: a slot for each output, and a compiled step over all of them."""
