"""A corpus in memory: texts, labels, the task, the split, and the arrays that hold them."""
