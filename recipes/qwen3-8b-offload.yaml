# All of Qwen3-8B on one card, with the optimizer in RAM
# Hardware: 1xH100
model: Qwen/Qwen3-8B
max_length: 4096
global_batch_size: 64
num_train_epochs: 2
learning_rate: 1e-5
lr_scheduler_type: cosine
warmup_ratio: 0.03
offload_optimizer: host
