# Collobert et al. 2011 on CoNLL-2000: two networks under two likelihoods, and a BiLSTM-CRF.
base: bilstm-crf
metrics: [f1]
common:
  data: {dataset: conll2000, dev_fraction: 0.05}
  embedding.dropout: 0.15
  train: {epochs: 4, learning_rate: 0.008, batch_tokens: 1024}
variants:
  window, word-level:
    encoder: &window {kind: window, hidden: 192, dropout: 0.1}
    head.kind: softmax
  window, sentence-level: {encoder: *window}
  sentence CNN, word-level:
    encoder: &sentence {kind: sentence, hidden: 192, dropout: 0.1}
    head.kind: softmax
  sentence CNN, sentence-level: {encoder: *sentence}
  BiLSTM-CRF: {encoder: {kind: lstm, dropout: 0.1}}
