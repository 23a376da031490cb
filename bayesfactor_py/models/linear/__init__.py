"""Linear models with g priors (Rouder, Morey, Speckman and Province, 2012)."""
