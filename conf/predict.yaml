defaults:
  - _self_
  - override hydra/job_logging: none

run: null  # a folder that train wrote, or a model file
data:
  path: null  # the rows to predict; the options below default to how train read its own file
  sep: null
  header: null
  skip: null  # lines above the table
  encoding: null
  sheet: null  # of a workbook; by default the first
  decimal: null
  dayfirst: null
  missing: []
  header_lines: null  # the line or lines with the names, counted from 1, as in 2 or 1-2
  lines: null  # the lines with the data, as in 5- or 3-8,12-17
  stray_quotes: null  # true if a quote may be part of a cell, as a ditto mark is
  date_format: null  # such as %y/%m/%d
  timezone: null  # the place whose clock the times are on, such as Europe/Berlin
  suffixes: []  # marks or units to drop from the ends of numbers
  y_variance: null  # a column with each new row's known variance
  exposure: null  # a column with each new row's exposure
  trials: null  # or with its number of trials
horizon: null  # instead of a file: so many steps beyond the end of a series
grid: null  # instead of a file: so many points along each of one or two inputs
level: 0.95  # of the interval between _lower and _upper
latent: false  # true leaves out the noise
totals: false  # true also writes a forecast's total over the rows, for each series and for all, with its interval

out: runs/${new_run:predict}
seed: 0
device: auto

hydra:
  run:
    dir: ${out}
  sweep:
    dir: ${out}
  help:
    app_name: torchmlpr predict
    header: Predict each row of a table with a fitted model, and write predictions.csv.
    footer: Override any of these as key=value.
