"""Rendering scores as tables, figures and an HTML page."""
