defaults:
  - random
  - _self_

name: blocks
columns: null  # the coordinates; by default the inputs, if they are two columns of numbers
blocks: 5  # along each of them
