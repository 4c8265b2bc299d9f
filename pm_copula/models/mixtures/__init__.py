"""The latent mixture as a density of rows: its scores, its fit and the choice of its settings."""
