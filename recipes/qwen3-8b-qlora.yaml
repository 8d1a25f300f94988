# 4-bit LoRA of Qwen3-8B on one 24 GB card
# Hardware: 1xRTX4090
model: Qwen/Qwen3-8B
max_length: 4096
global_batch_size: 16
num_train_epochs: 2
learning_rate: 2e-4
lr_scheduler_type: cosine
warmup_ratio: 0.03
lora_r: 16
lora_alpha: 32
quantize: nf4
