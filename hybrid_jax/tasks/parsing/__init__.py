"""Dependency parsing, from CoNLL-U to CoNLL-U."""
