defaults:
  - default
  - _self_

optimizer: lbfgs
