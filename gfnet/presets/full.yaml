# BERT and RoBERTa, tuned jointly with the corpus GAT.
encoders: [bert-base-uncased, roberta-base]
encoders_by_language:
  zh: [google-bert/bert-base-chinese, FacebookAI/xlm-roberta-base]
  other: [google-bert/bert-base-multilingual-cased, FacebookAI/xlm-roberta-base]
tune: true
