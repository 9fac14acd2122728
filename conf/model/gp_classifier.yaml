name: gp_classifier
kernel: null  # "matern + linear(ard=false, standardize=true)"; or another expression
order: null  # the classes from low to high, as in data.order
inference: auto  # exact, sparse or vecchia; or with settings, such as "sparse(inducing=256)"
projection: null  # pca, or pca(10), for collinear inputs such as spectra
