"""The paper's comparison and its ablations, on any two cohorts. See docs/study.md."""
