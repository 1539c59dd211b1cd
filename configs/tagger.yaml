# A BiLSTM-CRF pooled with a log-linear CRF: give data.train=FILE, and optionally data.dev and data.test.
extends: bilstm-crf
embedding: {kind: dense, affixes: 5, word_dropout: 0.2}
sparse: {dropout: 0.3}
train: {steps: 1200, average: 0.2}
