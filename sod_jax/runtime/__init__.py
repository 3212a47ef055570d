"""The process and the hardware: dtype choice, the compilation cache, `jax.distributed`, thread pools and timing."""
