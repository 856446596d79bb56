"""Adapters for other libraries' generation loops. Import the one that you need.

`sglang` and `vllm` are plug-ins, which those engines load themselves. `engine` has what they share.
"""

from dlmark.core.extras import require_extras

require_extras("generate")
