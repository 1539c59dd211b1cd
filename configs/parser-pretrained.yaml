# `parser` over a frozen encoder, by default English: give embedding.pretrained.name for another.
extends: parser
embedding:
  pretrained: {name: FacebookAI/roberta-base, layers: 8, averaged: 4}
  size: 0
  characters: null
  dropout: 0.2
train: {learning_rate: 0.003, batch_tokens: 1024}
