name: auto  # AutoRegressor, AutoClassifier or Forecaster, as the table calls for; there is nothing to choose
groups: null  # the column of repeated units, as in data.group
order: null  # the classes from low to high, as in data.order

# For a forecast.
time: null  # the column of times, as in data.time
series: null  # the column that names the series, as in data.series
seasons: auto  # or a list of day, week, month, year and numbers of steps, such as [week,year] or [12]; null for none
holidays: null  # a country such as US or DE-BY, or dates such as [2024-11-29,2025-11-28]
