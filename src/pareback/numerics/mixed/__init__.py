"""Mixed models, whose linear predictor is Xβ + Zb with normal random effects b.

The notation is that of Bates, Mächler, Bolker and Walker (2015, Journal of Statistical Software 67). The effects have
the covariance ΛΛ, relative to any residual variance. Here Λ is symmetric, where lme4's is triangular. W holds the
rows' weights. The parts compose in this order.

1. A `structure` numbers the effects so that ZᵀWZ is cheap to factor, and turns free parameters into Λ.
2. A `factor` of I + ΛZᵀWZΛ gives its log determinant with the gradient, and solves for the effects.
3. A deviance uses those: `gaussian` is exact and needs no pass over the rows, and `laplace` serves a `Likelihood`.
4. `minimise` finds the parameters of either, from a cold start or from the fit of a neighbouring model.
5. `satterthwaite` gives the degrees of freedom of a fit's tests.
"""
