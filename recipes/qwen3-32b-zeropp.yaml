# 4-bit LoRA of Qwen3-32B under ZeRO++, with a copy of the base on each node
# Hardware: 16xH100
model: Qwen/Qwen3-32B
max_length: 4096
global_batch_size: 64
num_train_epochs: 3
learning_rate: 2e-4
lr_scheduler_type: cosine
warmup_ratio: 0.03
lora_r: 32
lora_alpha: 64
quantize: nf4
recompute: true
zero: 3
zero_hpz_partition_size: 8
