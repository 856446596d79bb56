"""Samplers that rewrite what they have written, one file each. Only a block's last state counts."""
