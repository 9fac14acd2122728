# Whole groups with data.group; by time where the only input is a date, or data.time names a column; else at random.
defaults:
  - random
  - _self_

name: auto
