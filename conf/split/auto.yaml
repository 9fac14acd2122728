# By time where the only input is a date, or data.time names a column; otherwise at random.
defaults:
  - random
  - _self_

name: auto
