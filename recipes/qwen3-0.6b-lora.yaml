# LoRA of Qwen3-0.6B
# Hardware: laptop
model: Qwen/Qwen3-0.6B
max_length: 2048
global_batch_size: 8
num_train_epochs: 3
learning_rate: 2e-4
lr_scheduler_type: cosine
warmup_ratio: 0.03
lora_r: 16
lora_alpha: 32
