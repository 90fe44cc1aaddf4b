"""The parts of `Pipeline`. Each class adds one job to the one before it."""
