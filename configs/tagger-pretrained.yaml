# A BiLSTM-CRF over a frozen encoder, by default English: give embedding.pretrained.name for another.
extends: bilstm-crf
embedding:
  kind: dense
  pretrained: {name: FacebookAI/roberta-base, layers: 9, averaged: 4}
  dropout: 0.4
encoder: {kind: lstm, hidden: 192}
train: {learning_rate: 0.003, batch_tokens: 1024}
