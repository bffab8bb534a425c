"""What real envs give, in one plain form. Wrappers and agents both read their steps through this."""
