"""The ways in which words or feature vectors become the input of an encoder."""
