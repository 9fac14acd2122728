defaults:
  - table
  - _self_

name: wine
