"""Custom kernels as they travel: ug's thread-level instructions, and the proof that they are safe to compile."""
