"""What is fitted without gradient steps: the SVM, logistic regression, the fusion and the decision."""
