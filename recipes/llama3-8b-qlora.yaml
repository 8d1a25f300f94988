# 4-bit LoRA of Llama-3.1-8B on one 16 GB card
# Hardware: 1xT4
model: meta-llama/Llama-3.1-8B-Instruct
max_length: 2048
global_batch_size: 16
num_train_epochs: 2
learning_rate: 2e-4
lr_scheduler_type: cosine
warmup_ratio: 0.03
lora_r: 16
lora_alpha: 32
quantize: nf4
