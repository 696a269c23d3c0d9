"""Finding the batch norms in a stored model. No code from it is run.

``files`` tells which files form a model and which reader suits each. A reader lists every tensor
without loading it, and ``names`` picks those of the batch norms. Only these are then read.
"""
