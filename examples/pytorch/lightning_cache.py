"""A transformer under Lightning that calls empty_cache() after each batch, to be safe from running out of memory."""
import argparse
import time

import lightning as L
import torch
import torch.nn as nn
import torch.nn.functional as F
from torch.utils.data import DataLoader, TensorDataset

p = argparse.ArgumentParser()
p.add_argument("--fixed", action="store_true", help="no empty_cache()")
p.add_argument("--steps", type=int, default=24)
args = p.parse_args()


class Classifier(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Embedding(30528, 768), nn.Linear(768, 8)
        self.encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(768, 12, 3072, batch_first=True), 6)
        self.marks = []

    def forward(self, tokens):
        return self.head(self.encoder(self.embed(tokens))[:, 0])

    def training_step(self, batch, index):
        tokens, labels = batch
        return F.cross_entropy(self(tokens), labels)

    def on_train_batch_end(self, outputs, batch, index):
        if not args.fixed:
            torch.cuda.empty_cache()
        if index in (3, 3 + args.steps):
            outputs["loss"].item()
            self.marks.append(time.perf_counter())

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), lr=2e-5, fused=True)


torch.manual_seed(0)
count = 64 * (args.steps + 4)
loader = DataLoader(TensorDataset(torch.randint(30528, (count, 256)), torch.randint(8, (count,))), batch_size=64, pin_memory=True)
model = Classifier()
trainer = L.Trainer(max_epochs=1, precision="bf16-mixed", devices=1, logger=False, enable_checkpointing=False, enable_progress_bar=False)
trainer.fit(model, loader)
print(f"STEP_MS {(model.marks[1] - model.marks[0]) / args.steps * 1e3:.3f}")
