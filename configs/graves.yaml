# Graves et al. 2013 on AN4: CTC, the transducer and HMM hybrids at one equal, short budget.
base: an4-hybrid
seeds: [0]
metrics: [per, wer]
common:
  train.epochs: 12
  train.average: 0
  language_model: null
  encoder.dropout: 0  # as in the paper, weight noise is the only regulariser
  augment: {warp: 0, tempo: 0, contrast: 0, band_mask: 0, time_mask: 0}
variants:
  CTC: {system.kind: ctc, decoder: beam}
  CTC with noise: {system.kind: ctc, decoder: beam, augment.weight_noise: 0.075}
  transducer: {system.kind: transducer, decoder: beam}
  RNN + HMM: {encoder: {kind: rnn, layers: 2, hidden: 256, dropout: 0}}
  LSTM + HMM: {}
  LSTM + HMM with noise: {augment.weight_noise: 0.075}
