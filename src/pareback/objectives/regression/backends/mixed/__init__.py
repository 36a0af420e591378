"""Models with random effects. The search moves their fixed terms, and the variances are estimated for each."""
