"""Between Slicer's scene and the `epcdiff` engine. Nothing here imports torch: that is left to a worker process."""
