defaults:
  - auto
  - _self_

optimizer: lbfgs
