"""The five models, with the priors, inversion and cross-validation that they share."""
