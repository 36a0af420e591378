"""The exhaustive search, and its ways to cover every subset."""
