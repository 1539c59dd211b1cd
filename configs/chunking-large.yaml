# `tagger` with two layers on CoNLL-2000, from the words alone: slower than `chunking`, and better.
extends: tagger
data: {dataset: conll2000, dev_fraction: 0.05}
encoder: {kind: lstm, layers: 2, hidden: 160}
train: {epochs: 20}
