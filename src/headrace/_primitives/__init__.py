"""The few operations that operators lower to, each with one CPU and one CUDA body."""
