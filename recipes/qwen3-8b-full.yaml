# All of Qwen3-8B on one node
# Hardware: 8xH100
model: Qwen/Qwen3-8B
max_length: 4096
global_batch_size: 64
num_train_epochs: 2
learning_rate: 1e-5
lr_scheduler_type: cosine
warmup_ratio: 0.03
