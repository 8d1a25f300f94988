# DoRA of Qwen2.5-1.5B over an 8-bit base
# Hardware: 1xT4
model: Qwen/Qwen2.5-1.5B-Instruct
max_length: 2048
global_batch_size: 16
num_train_epochs: 3
learning_rate: 1e-4
lr_scheduler_type: cosine
warmup_ratio: 0.03
lora_r: 8
lora_alpha: 16
use_dora: true
quantize: int8
