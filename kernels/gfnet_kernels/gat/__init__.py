"""Graph attention: edge scores, softmax, dropout and aggregation in one operator."""
