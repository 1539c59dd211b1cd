# A small BiLSTM + HMM on AN4, over a frozen wav2vec 2.0.
extends: speech-pretrained
data: {dataset: an4, pronunciations: first, dev_fraction: 0.08}
train: {epochs: 8}
