# BERT and RoBERTa, tuned jointly with the corpus GAT.
encoders: [bert-base-uncased, roberta-base]
tune: true
