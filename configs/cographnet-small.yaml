# `cographnet` on MiniLM, for a corpus on which BERT would take hours.
preset: cographnet
encoders: [sentence-transformers/all-MiniLM-L6-v2]
language: en  # keeps the preset's static word vectors, which naming the encoders would drop
seed: 0
