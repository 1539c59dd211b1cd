"""Giving a label to each item of a sequence: words, or vectors of features."""
