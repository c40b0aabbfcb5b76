# `full` on the two small encoders, for a machine on which the base-size pair would take hours.
preset: full
encoders: [sentence-transformers/all-MiniLM-L6-v2, intfloat/e5-small-v2]
seed: 0
tuning:
  encoder_learning_rate: 1.0e-4  # narrow encoders need about three times the base-size rate
