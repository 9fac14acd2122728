name: auto  # AutoRegressor or AutoClassifier, as the target calls for; there is nothing to choose
groups: null  # the column of repeated units, as in data.group
order: null  # the classes from low to high, as in data.order
