"""How a target y is distributed, given the value f of the function that a model learns. One file is one family."""
