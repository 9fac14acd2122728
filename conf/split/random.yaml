defaults:
  - none
  - _self_

name: random
validation: 0.2  # the share of rows that train holds out
folds: 5  # in compare; 1 is a single hold-out of the validation share
