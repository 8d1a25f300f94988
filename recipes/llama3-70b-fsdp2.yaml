# 4-bit LoRA of Llama-3.1-70B, fully sharded
# Hardware: 8xH100
model: meta-llama/Llama-3.1-70B-Instruct
max_length: 4096
global_batch_size: 32
num_train_epochs: 2
learning_rate: 1e-4
lr_scheduler_type: cosine
warmup_ratio: 0.03
lora_r: 16
lora_alpha: 32
quantize: nf4
recompute: true
zero: 3
