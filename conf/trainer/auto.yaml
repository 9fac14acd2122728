optimizer: auto  # newton, or any name in torch.optim
lr: null
max_steps: null
tolerance: 0.01  # nats
patience: null
restarts: 0
