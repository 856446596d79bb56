"""One output's mark: its plan, and its state in the kernel or the plain loop. No PyTorch."""
