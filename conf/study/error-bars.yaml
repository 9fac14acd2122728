name: error-bars
probability: 0.3
draws: 100  # in a trial
trials: 100
repeats: 50  # of all the trials, for the long-run coverage
rows: 10000  # of y = x + curvature · x² + N(0, 1)
curvature: 0.09
hidden_units: 2  # random tanh features of the model that is refitted
refits: 12
