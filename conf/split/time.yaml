name: time
validation: 0.2  # the latest share of rows
column: null  # by default the only date column, or the only input
