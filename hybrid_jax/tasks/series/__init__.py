"""Labelling the rows of a table, or finding its hidden states."""
