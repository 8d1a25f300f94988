# All of Qwen3-30B-A3B on two nodes, with the experts dealt out on each
# Hardware: 16xH100
model: Qwen/Qwen3-30B-A3B
max_length: 4096
global_batch_size: 128
num_train_epochs: 2
learning_rate: 1e-5
lr_scheduler_type: cosine
warmup_ratio: 0.03
expert_parallel: 8
