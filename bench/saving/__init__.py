"""The parts of experiment.py, which measures what sharing a GPU saves."""
