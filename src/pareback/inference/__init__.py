"""P-values and intervals that allow for the selection.

`method` picks one of two ways. `conditional` asks where the search would still have selected each term, by running it
on `replay`'s approximation of the data, and `truncated` turns the answer into figures. `splitting` serves where no full
model can be fitted. Both begin from the ordinary figures of some model, which `slopes` reads.
"""
