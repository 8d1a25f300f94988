# LoRA of Qwen3.5-0.8B
# Hardware: laptop
# The dimensions that an offline plan uses are not from the model's published config.
model: Qwen/Qwen3.5-0.8B
max_length: 2048
global_batch_size: 8
num_train_epochs: 3
learning_rate: 2e-4
lr_scheduler_type: cosine
warmup_ratio: 0.03
lora_r: 16
lora_alpha: 32
