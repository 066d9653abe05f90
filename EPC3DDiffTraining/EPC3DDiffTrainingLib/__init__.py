"""The parts of the EPC3DDiffTraining module."""
