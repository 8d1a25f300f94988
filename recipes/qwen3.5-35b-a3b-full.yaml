# All of Qwen3.5-35B-A3B on two nodes, with the experts divided within each
# Hardware: 16xH100
# The dimensions that an offline plan uses are not from the model's published config.
model: Qwen/Qwen3.5-35B-A3B
max_length: 4096
global_batch_size: 128
num_train_epochs: 2
learning_rate: 1e-5
lr_scheduler_type: cosine
warmup_ratio: 0.03
expert_parallel: 8
