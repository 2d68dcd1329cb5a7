"""Real Llama 2 models for the stand-in program: reading checkpoints, and packing them."""
