# 4-bit LoRA of Qwen3-32B on one 48 GB card
# Hardware: 1xL40S
model: Qwen/Qwen3-32B
max_length: 4096
global_batch_size: 16
num_train_epochs: 2
learning_rate: 1e-4
lr_scheduler_type: cosine
warmup_ratio: 0.03
lora_r: 16
lora_alpha: 32
quantize: nf4
