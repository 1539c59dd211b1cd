"""N-gram language models, and the search for words that uses them. All of it runs on the host."""
