"""What every key that steers shares: the rule, its limits and the guard."""
