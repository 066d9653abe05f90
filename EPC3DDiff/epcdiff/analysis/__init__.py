"""Figures that say how good an image is. Nothing here imports torch."""
