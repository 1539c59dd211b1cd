# Every decoder on NCBI disease, with both ends of the precision/recall dial, three seeds.
base: bilstm-crf
all_decoders: true
metrics: [accuracy, exact_match, precision, recall, f1]
common:
  data: {dataset: ncbi_disease}
  train: {epochs: 15}
  decoders:
    precise: {kind: spans, false_cost: 9}
    thorough: {kind: spans, miss_cost: 9}
