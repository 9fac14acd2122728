name: forecast  # a level, a trend, seasons, holidays and covariates, for one series or many
time: null  # the column of times, as in data.time
series: null  # the column that names the series, as in data.series
seasons: auto  # or a list of day, week, month, year and numbers of steps, such as [week,year] or [12]; null for none
holidays: null  # a country such as US or DE-BY, or dates such as [2024-11-29,2025-11-28]
