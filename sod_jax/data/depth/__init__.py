"""Depth maps: their units, holes and polarity, camera intrinsics, and HHA."""
