# "Graph-based deep fusion for architectural text representation", as the paper states it.
encoders: [bert-base-uncased, roberta-base]
tune: true
views: [corpus]
graph:
  min_documents: 1
  max_pmi_edges: null
corpus:
  edge_weights: false
  keyword_vectors: false
  batch_sends: true
  link_dropout: 0
tuning:
  epochs: 60
  batch_size: 5
  learning_rate: 5.0e-5
  encoder_learning_rate: 5.0e-5
  layer_decay: 1
  warmup: 0
  decay: false
  weight_decay: 0
  frozen: null
