# All of Qwen2.5-1.5B on one 24 GB card
# Hardware: 1xRTX4090
model: Qwen/Qwen2.5-1.5B-Instruct
max_length: 2048
global_batch_size: 32
num_train_epochs: 2
learning_rate: 2e-5
lr_scheduler_type: cosine
warmup_ratio: 0.03
