"""Training and running networks. Everything here imports torch."""
