# A BiLSTM + HMM on AN4, sequence-trained from a flat start, with a trigram of its transcripts.
extends: speech
data: {dataset: an4, pronunciations: first, dev_fraction: 0.08}
language_model: {order: 3}
train: {epochs: 128, average: 0.2}
