# The network of timit-hybrid, as a transducer.
extends: timit-hybrid
system: {kind: transducer, hidden: 250}
decoder: beam
