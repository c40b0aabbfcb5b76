# What `cographnet` needs to near its paper's figures: 768-wide sentence vectors from encoders that were trained on
# sentences, in place of plain BERT's.
preset: cographnet
encoders: [sentence-transformers/all-MiniLM-L6-v2, intfloat/e5-small-v2]
language: en  # keeps the preset's static word vectors, which naming the encoders would drop
seed: 0
