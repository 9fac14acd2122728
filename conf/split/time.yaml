defaults:
  - random
  - _self_

name: time
column: null  # by default the only date column, or the only input
