"""BERT on MindSpore, from raw text to predictions."""
