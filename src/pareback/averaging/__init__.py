"""Model averaging. `posing` says what is searched, and `average` finds the models, weighs them and averages them."""
