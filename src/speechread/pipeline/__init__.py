"""Steps, stamps, file ownership and relocation: what makes a recipe safe to rerun."""
