name: spiral
points: 100
turns: 2.0  # t runs from 0 to 2π times this
columns: 10
