name: random
validation: 0.2  # the share of rows held out
