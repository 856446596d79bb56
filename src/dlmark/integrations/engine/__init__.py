"""What the plug-ins for SGLang and vLLM share. Nothing here imports either engine."""
