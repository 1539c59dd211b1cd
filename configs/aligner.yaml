# A forced aligner for your own corpus: give data.train=FOLDER, and data.lexicon if you have one.
task: speech
seed: 0
data: {hold_out: false, unknown_words: filler, skip_unusable: true, timit_words: true}
features: {coefficients: mfcc, deltas: 2, stack: 1}
encoder: {kind: none}
system: {kind: gaussians}
train: {epochs: 14, keep: last}
