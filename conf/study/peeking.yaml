name: peeking
looks: [1, 2, 4, 8, 16, 32, 64, 128]  # how many variants the winner is chosen from
columns: 5
training_rows: 40  # for each variant
scored_rows: 30  # in each of the validation, test and fresh sets
noise_variance: 1.0
repeats: 1000
