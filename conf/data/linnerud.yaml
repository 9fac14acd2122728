defaults:
  - table
  - _self_

name: linnerud
