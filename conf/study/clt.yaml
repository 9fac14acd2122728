name: clt
largest: 1000  # each term is an integer from 0 to this
terms: [2, 3, 5]
tail_terms: [2, 3, 5, 10, 30]
tail: 3.0  # in standard deviations from the mean
cauchy_terms: [1, 10, 100]
draws: 100000
