name: none
test: 0  # the share of rows to seal until the test command
test_seed: 0  # apart from seed, so that every run seals the same rows
