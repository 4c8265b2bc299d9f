"""Matplotlib figures of results and models."""
