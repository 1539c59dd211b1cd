# A biaffine dependency parser for your own treebank: give data.train=FILE.conllu.
task: parser
seed: 0
embedding:
  size: 96
  characters: {filters: 128, width: 4, max_length: 14}
  word_dropout: 0.15
  dropout: 0.3
encoder: {kind: lstm, hidden: 192, layers: 2, dropout: 0.25}
train: {learning_rate: 0.006, batch_tokens: 1536}
