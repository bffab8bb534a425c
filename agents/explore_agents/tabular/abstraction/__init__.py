"""State abstraction: from observations to numbered cells."""
