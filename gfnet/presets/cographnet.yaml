# CoGraphNet. Its table of settings is missing, so the states' width, steps and dropout are TextING's, which it follows.
encoders: [bert-base-uncased]
encoders_by_language:
  zh: [google-bert/bert-base-chinese]
  other: [google-bert/bert-base-multilingual-cased]
views: [word, sentence]
word:
  english_vectors: minishlab/potion-base-32M  # static vectors, where TextING has GloVe
  steps: 2
  readout_width: 384  # a maximum over words keeps one word for each of these
  position_weights: literal
  alpha: 0.5
  places: false
  learned: false
  dropout: 0.5
sentence:
  dropout: 0.5
training:  # with no learned word vectors, the word view is far from fitted after the default 10 epochs
  epochs: 24
  patience: 15
