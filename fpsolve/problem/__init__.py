"""What is asked: formulas, the equation, its domain and its initial law."""
