name: logistic
intercept: true
prior_mean: 0.0
prior_variance: null  # given, it is held, and is on the raw weights: a number, one for each, or a covariance
