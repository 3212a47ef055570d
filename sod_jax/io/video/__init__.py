"""Streaming video files in and out through PyAV, which the `video` extra installs. It is imported on first use."""
