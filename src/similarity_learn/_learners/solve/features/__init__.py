"""Feature spaces: a PCA basis of the features as given, or of a kernel's feature space."""
