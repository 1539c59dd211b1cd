# A CRF over a fine-tuned encoder, by default a small English one; needs the extra `pretrained`.
extends: bilstm-crf
embedding:
  kind: dense
  pretrained: {name: sentence-transformers/all-MiniLM-L6-v2, fine_tune: true, averaged: 1}
  size: 0  # no embeddings of our own
  characters: null
  dropout: 0.1
encoder: {kind: none}
train:
  epochs: 3
  batch_tokens: 512
  learning_rate: 0.01
  pretrained_rate: 2e-4  # for an encoder of twelve layers, give about 5e-5
  warmup: 0.1
  optimizer: {kind: adam, weight_decay: 0.01}
