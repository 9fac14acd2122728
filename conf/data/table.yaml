path: null  # delimited text, xlsx, .npy, Parquet, or a folder of Parquet files
name: null  # or a built-in set
target: null  # one column or a list; by default the last
label: null  # for latent models: a column that colours the plots, and never enters the fit
time: null  # the column of times, where it holds no dates or is one of several inputs
series: null  # the column that tells several series apart, such as shops: model=auto forecasts each
group: null  # a column of repeated units, such as subjects: model=auto gives each its own level and trend
features: null  # names, or patterns such as x_*; by default all other columns but identifiers
ignore: []
categories: []  # columns to treat as categories although they hold numbers
y_variance: null  # a column with each row's known variance
exposure: null  # a column that multiplies each row's mean count or amount, such as years at risk
trials: null  # a column with each row's number of trials, for model=auto or model.likelihood=binomial
censored: null  # a column: 0 if the target was observed, -1 for "at most", 1 for "at least"
event: null  # or, for a time to an event, a column: 1 or true if it was seen, 0 or false if the time is a lower limit
order: null  # the classes from low to high, such as [poor,fair,good]

# Left null, these are found from the file.
sep: null
header: null
skip: null  # lines above the table
encoding: null
sheet: null  # of a workbook; by default the first
decimal: null  # point or comma
dayfirst: null
missing: []  # further marks of an empty cell

# For files that cannot be read without them. The message then says which to set.
header_lines: null  # the line or lines with the names, counted from 1, as in 2 or 1-2
lines: null  # the lines with the data, as in 5- or 3-8,12-17
stray_quotes: null  # true if a quote may be part of a cell, as a ditto mark is
date_format: null  # such as %y/%m/%d
timezone: null  # the place whose clock the times are on, such as Europe/Berlin
suffixes: []  # marks or units to drop from the ends of numbers
