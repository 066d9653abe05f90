"""X-ray geometry, projection, reconstruction and simulation."""
