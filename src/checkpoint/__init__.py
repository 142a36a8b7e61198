"""Model folders, the names that other formats give the weights, and training state."""
