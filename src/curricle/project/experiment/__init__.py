"""Methods and seeds compared at equal budgets."""
