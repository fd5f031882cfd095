"""Trains a small GPT-2 with Trainer, in the precision that the argument names, or with LoRA."""

import sys

import torch
import transformers

transformers.enable_full_determinism(0)
config = transformers.GPT2Config(vocab_size=512, n_positions=64, n_embd=256, n_layer=2, n_head=4)
model = transformers.GPT2LMHeadModel(config)
if sys.argv[1] == "lora":
    import peft

    model = peft.get_peft_model(model.bfloat16(), peft.LoraConfig(lora_dropout=0.1))
    model.enable_input_require_grads()
rows = [{"input_ids": ids, "labels": ids} for ids in torch.randint(512, (320, 64))]
arguments = transformers.TrainingArguments(
    "out",
    num_train_epochs=3,
    gradient_accumulation_steps=2,
    gradient_checkpointing=True,
    fp16=sys.argv[1] == "fp16",
    bf16=sys.argv[1] != "fp16",
    eval_strategy="epoch",
    logging_steps=10,
    save_strategy="no",
    report_to="none",
)
trainer = transformers.Trainer(model, arguments, train_dataset=rows, eval_dataset=rows[:16])
result = trainer.train()
torch.save([model.state_dict(), result.training_loss], "result.pt")
