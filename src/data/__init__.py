"""File formats, the tokenizer and the pretraining corpus. Nothing here knows a model."""
