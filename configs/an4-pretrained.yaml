# A small BiLSTM + HMM on AN4, over a frozen wav2vec 2.0, with a trigram of its transcripts.
extends: speech-pretrained
data: {dataset: an4, pronunciations: first, dev_fraction: 0.08}
language_model: {order: 3}
train: {epochs: 8}
