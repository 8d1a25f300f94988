# Teaches a small chat model, by rewards alone, to answer in one word. The questions come from model-written patterns,
# and the held-out ones have other names, places and deeds.
# From the folder that holds examples/:  braid train examples/one_word.yaml --output-dir out
task: grpo
model: HuggingFaceTB/SmolLM2-135M-Instruct
data: examples/one_word.jsonl
eval_data: examples/one_word_held_out.jsonl
reward: examples/one_word.py:share_of_words
max_completion_length: 10
global_batch_size: 4
learning_rate: 2e-5
max_steps: 60
eval_steps: 10
