# A BiLSTM-CRF chunker on CoNLL-2000, from the words alone.
extends: bilstm-crf
data: {dataset: conll2000, dev_fraction: 0.05}
train: {epochs: 12}
