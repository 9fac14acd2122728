defaults:
  - table
  - _self_

name: co2
