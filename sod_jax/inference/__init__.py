"""Using a trained model: its file, the predictor, and renderings of its maps."""
