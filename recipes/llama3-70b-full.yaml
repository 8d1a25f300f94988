# All of Llama-3.1-70B on eight nodes
# Hardware: 64xH100
model: meta-llama/Llama-3.1-70B-Instruct
max_length: 4096
global_batch_size: 256
num_train_epochs: 2
learning_rate: 1e-5
lr_scheduler_type: cosine
warmup_ratio: 0.03
