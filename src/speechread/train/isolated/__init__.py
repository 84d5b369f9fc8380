"""The MCE paper's isolated-word experiment: word models, GPD and stream weights, cross-validated by speaker."""
