defaults:
  - table
  - _self_

name: diabetes
