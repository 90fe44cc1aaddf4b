"""What DALI has, by name, whether or not Headrace has it too. Nothing here imports NumPy."""
