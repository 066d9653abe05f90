"""The recipe for the starter model: random subjects, scanned by random simulated scanners."""
