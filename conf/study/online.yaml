name: online
first_rows: 40  # that every model has seen before the stream starts
rows: 600
slope: 1.0
drift: -2.0  # of the slope, over the whole stream
noise_variance: 0.1
prior_variance: 10.0
forgetting: 0.95
