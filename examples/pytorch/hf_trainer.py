"""Fine-tunes BERT with Hugging Face's Trainer and its default arguments, which mean fp32."""
import argparse
import tempfile
import time

import torch
from transformers import BertConfig, BertForSequenceClassification, Trainer, TrainerCallback, TrainingArguments

p = argparse.ArgumentParser()
p.add_argument("--fixed", action="store_true", help="bf16=True")
p.add_argument("--steps", type=int, default=20)
args = p.parse_args()


class Timer(TrainerCallback):
    def on_step_end(self, _, state, control, **kwargs):
        if state.global_step in (4, state.max_steps):
            torch.cuda.synchronize()
            marks.append(time.perf_counter())


torch.manual_seed(0)
marks = []
reviews = [{"input_ids": torch.randint(1000, 30000, (512,)), "labels": i % 2} for i in range(2048)]
model = BertForSequenceClassification(BertConfig(num_hidden_layers=4))
training_args = TrainingArguments(
    tempfile.mkdtemp(), per_device_train_batch_size=64, max_steps=args.steps + 4, bf16=args.fixed,
    save_strategy="no", report_to="none", disable_tqdm=True)
trainer = Trainer(model=model, args=training_args, train_dataset=reviews, callbacks=[Timer()])
trainer.train()
print(f"STEP_MS {(marks[1] - marks[0]) / args.steps * 1e3:.3f}")
