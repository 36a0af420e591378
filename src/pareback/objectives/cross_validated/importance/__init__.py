"""Estimating what each drop would cost, by permuting features in the models that the folds already have.

`evaluator` asks `fold` for one fit and its estimates. `fold` predicts the tables that `permutation` makes, unless the
model is linear, or a sum of kernels or of `trees`, from which `sums` works out those predictions at once.

A few more fits, to tables with `shadows`, show what noise is worth to the model. From those, `verdict` tells which
features are needless.
"""
