# `cographnet` on MiniLM, for a corpus on which BERT would take hours.
preset: cographnet
encoders: [sentence-transformers/all-MiniLM-L6-v2]
seed: 0
