# The network and the language model of an4-hybrid, trained by CTC.
extends: an4-hybrid
system: {kind: ctc}
train: {epochs: 64, average: 0}
