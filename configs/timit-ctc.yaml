# The network of timit-hybrid, trained by CTC.
extends: timit-hybrid
system: {kind: ctc}
decoder: beam
