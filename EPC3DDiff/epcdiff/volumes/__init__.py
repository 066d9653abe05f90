"""Scans as SimpleITK images and NumPy arrays. Nothing here imports torch."""
