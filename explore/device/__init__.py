"""Steps that stay on a GPU, for simulators that give tensors there. Each part is the twin of one on the host."""
