name: group
validation: 0.2
column: null  # rows that share its value stay on one side
