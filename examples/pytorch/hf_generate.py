"""Greedy decoding with Hugging Face's generate: a small Llama, one prompt, a thousand launches for each token."""
import argparse
import time

import torch
from transformers import AutoModelForCausalLM, LlamaConfig

p = argparse.ArgumentParser()
p.add_argument("--fixed", action="store_true", help="a static cache, with which generate compiles its decoding step")
p.add_argument("--tokens", type=int, default=48)
args = p.parse_args()
dev = "cuda" if torch.cuda.is_available() else "cpu"

torch.manual_seed(0)
config = LlamaConfig(hidden_size=1024, intermediate_size=2816, num_hidden_layers=6, num_attention_heads=16, vocab_size=32000)
with torch.device(dev):
    model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()
prompt = torch.randint(3, 32000, (1, 16), device=dev)
options = {"cache_implementation": "static"} if args.fixed else {}
for request in range(5):
    if request == 2:
        t0 = time.perf_counter()
    out = model.generate(prompt, do_sample=False, min_new_tokens=args.tokens, max_new_tokens=args.tokens, pad_token_id=0, **options)
    text = out[0].tolist()
print(f"STEP_MS {(time.perf_counter() - t0) / 3 / args.tokens * 1e3:.3f} tokens {len(text)}")
