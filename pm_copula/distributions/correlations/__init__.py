"""Correlation over time, within groups and on factors, at a cost linear in the cells."""
