defaults:
  - auto
  - _self_

optimizer: adam
