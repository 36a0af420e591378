"""The table that journals print.

`describing` works out what it needs from the rows, with `counts`. `table` lays it out, and `files` writes it.
"""
