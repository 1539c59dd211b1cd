# `speech` over a frozen wav2vec 2.0, by default English: give features.pretrained.name for another.
extends: speech
features:
  pretrained: {name: facebook/wav2vec2-base-960h, layers: 8, averaged: 4}
encoder: {kind: lstm, layers: 1, hidden: 96}
train: {learning_rate: 0.003}
