# A plain BiLSTM-CRF for your own files, which is quicker than `tagger` and less accurate.
task: text
seed: 0
encoder: {kind: lstm}
head: {kind: crf}
train:
  epochs: null  # chosen from the size of the data
