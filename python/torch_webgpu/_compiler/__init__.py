"""From FX graphs to the Low IR. It knows PyTorch, and nothing of GPUs."""
