# A table of readings: give data.train=TABLE, and data.label_column=NAME or else an HMM finds states.
task: series
seed: 0
encoder: {kind: cnn, hidden: 32, layers: 3, dilation: 2, dropout: 0.1}
head: {kind: crf}
train:
  epochs: null  # chosen from the size of the data
  learning_rate: 0.01
