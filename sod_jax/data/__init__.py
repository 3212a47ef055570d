"""Reading images, masks and depth; pairing them; HHA; preprocessing; the input pipeline."""
