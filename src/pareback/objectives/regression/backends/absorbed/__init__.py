"""A category with many levels, whose coefficients are eliminated from every fit instead of being given columns."""
