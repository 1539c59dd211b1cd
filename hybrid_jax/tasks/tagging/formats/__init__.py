"""The kinds of data that a tagger reads and writes, each with its config."""
