# Graves et al.'s deep BiLSTM + HMM for the full TIMIT corpus: give data.train=FOLDER.
task: speech
seed: 0
features: {deltas: 2, stack: 1}
augment: {warp: 0, tempo: 0, contrast: 0, band_mask: 0, time_mask: 0, weight_noise: 0.075}
encoder: {kind: lstm, layers: 5, hidden: 250, dropout: 0}
system: {kind: frames, states: 3}
train: {epochs: 40, learning_rate: 0.001}
