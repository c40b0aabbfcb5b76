# BERT and RoBERTa, tuned: the preset as it stands.
preset: full
seed: 0
