"""One file per method, and the parts that several share."""
