"""What a fitted model does and why: scores, explanations and the report. Also a survey of a corpus."""
