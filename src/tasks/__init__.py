"""One module a task: read, encode, loss, decode, score."""
