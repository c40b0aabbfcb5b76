"""Every command and Python method, beside what a user would otherwise run."""
