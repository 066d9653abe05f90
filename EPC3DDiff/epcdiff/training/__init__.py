"""From cohorts of CBCT and CT pairs to a model file."""
