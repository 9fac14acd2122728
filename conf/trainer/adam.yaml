defaults:
  - default
  - _self_

optimizer: adam
