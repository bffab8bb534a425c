"""Many runs compared: figures over seeds, as pictures and a table."""
