# All of Llama-3.1-8B on rows of 131,072 tokens
# Hardware: 8xH100
model: meta-llama/Llama-3.1-8B-Instruct
max_length: 131072
global_batch_size: 4
num_train_epochs: 1
learning_rate: 1e-5
lr_scheduler_type: cosine
warmup_ratio: 0.03
sequence_parallel: 8
