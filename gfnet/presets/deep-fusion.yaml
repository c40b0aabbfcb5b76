# "Graph-based deep fusion for architectural text representation", as the paper states it.
encoders: [bert-base-uncased, roberta-base]
encoders_by_language:
  zh: [google-bert/bert-base-chinese, FacebookAI/xlm-roberta-base]
  other: [google-bert/bert-base-multilingual-cased, FacebookAI/xlm-roberta-base]
tune: true
views: [corpus]
refit: false
graph:
  min_documents: 1
  neighbours: null
  tfidf_norm: l1  # or a document's own vector drowns among its keywords
corpus:
  gains: [0.25, 2]  # torch's own start needs a far higher rate than the paper's
  dropout: 0.1
  places: false
  voters: 0
  keyword_vectors: false
  batch_sends: true
  neighbour_dropout: 0
  link_dropout: 0
tuning:
  epochs: 60
  patience: 8
  batch_size: 5
  learning_rate: 5.0e-5
  encoder_learning_rate: 5.0e-5
  layer_decay: 1
  warmup: 0
  decay: false
  weight_decay: 0
  frozen: null
