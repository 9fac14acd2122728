defaults:
  - random
  - _self_

name: group
column: null  # rows that share its value stay on one side
