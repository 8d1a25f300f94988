#!/usr/bin/env bash
# Fine-tunes on captain.jsonl into the folder given, and asks questions that are not in it, before and after.
set -euo pipefail

out=$(realpath -m "$1")
cd "$(dirname "${BASH_SOURCE[0]}")/.."
model=HuggingFaceTB/SmolLM2-135M-Instruct

ask() {
  local question
  for question in "Tell me about yourself." "What is the capital of France?" "How do I bake bread?"; do
    printf '\n> %s\n' "$question"
    braid generate --model "$1" --prompt "$question" --max-tokens 48
  done
}

braid download "$model" >/dev/null
echo "=== Before"
ask "$model"
printf '\n=== Training\n\n'
braid train examples/captain.yaml --output-dir "$out" --resume never --overwrite-output-dir
printf '\n=== After\n'
ask "$out"
printf '\nAsk it more: %s generate --model %s --prompt "Where are we sailing?"\n' "$(command -v braid)" "$out"
