# All of Qwen3-0.6B in half of the RAM
# Hardware: laptop
model: Qwen/Qwen3-0.6B
max_length: 2048
global_batch_size: 16
num_train_epochs: 2
learning_rate: 2e-5
lr_scheduler_type: cosine
warmup_ratio: 0.03
memory_limit: 8GiB
