"""What TensorBoard is shown: curves, probes, pictures of novelty and maps of visits."""
