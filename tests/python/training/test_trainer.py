"""Hugging Face's Trainer with peft, under `wootz.optimize`."""

import copy

import peft
import pytest
import torch
import transformers
from torch._dynamo.utils import counters

import wootz

pytestmark = pytest.mark.filterwarnings("error:Wootz")


def lora_model(dropout=0.0):
    torch.manual_seed(0)
    config = transformers.GPT2Config(
        vocab_size=50,
        n_embd=16,
        n_layer=1,
        n_head=2,
        bos_token_id=0,
        eos_token_id=0,
        **dict.fromkeys(["attn_pdrop", "resid_pdrop", "embd_pdrop"], dropout),
    )
    lora = peft.LoraConfig(r=2, task_type="CAUSAL_LM", fan_in_fan_out=True, lora_dropout=dropout)
    return peft.get_peft_model(transformers.GPT2LMHeadModel(config), lora)


def padded(examples):
    rows = [torch.tensor(x["input_ids"]) for x in examples]
    labels = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=-100)
    return {"input_ids": labels.clamp(0), "attention_mask": (labels >= 0).long(), "labels": labels}


def make_trainer(model, folder, **settings):
    # Batches of three, and a last one of one.
    texts = [{"input_ids": [(i * j) % 50 for j in range(3 + i * 5 % 11)]} for i in range(10)]
    arguments = transformers.TrainingArguments(
        str(folder),
        per_device_train_batch_size=3,
        per_device_eval_batch_size=3,
        num_train_epochs=2,
        learning_rate=0.05,
        eval_strategy="epoch",
        logging_steps=1,
        use_cpu=True,
        disable_tqdm=True,
        **settings,
    )
    return transformers.Trainer(model, arguments, padded, texts, texts)


def losses(trainer):
    trainer.train()
    return [x[key] for x in trainer.state.log_history for key in ("loss", "eval_loss") if key in x]


@pytest.fixture(autouse=True)
def fresh_dynamo():
    torch.compiler.reset()
    counters.clear()


def test_follows_eager_at_every_length(tmp_path):
    model = lora_model()
    expected = losses(make_trainer(copy.deepcopy(model), tmp_path / "eager"))
    trainer = make_trainer(model, tmp_path / "wootz")
    assert wootz.optimize(trainer, fallback=False) is trainer
    assert losses(trainer) == pytest.approx(expected, abs=2e-4)
    # For training and for evaluation, and PyTorch traces a batch of one apart.
    assert counters["stats"]["unique_graphs"] == 4

    saved = peft.load_peft_weights(str(tmp_path / "wootz" / "checkpoint-8"))
    torch.testing.assert_close(saved, peft.get_peft_model_state_dict(model))
    with wootz.profiler.profile() as trace:
        wootz.restore(trainer).evaluate()
    assert not trace.records


def test_dropout_within_checkpoints_stays_compiled(tmp_path):
    def run(**settings):
        torch.compiler.reset()
        trainer = make_trainer(lora_model(dropout=0.2), tmp_path, max_steps=2, **settings)
        trainer.args.eval_strategy = "no"
        return losses(wootz.optimize(trainer, fallback=False))

    assert run(gradient_checkpointing=True) == pytest.approx(run(), abs=2e-4)
    assert counters["stats"]["unique_graphs"] == 2


def test_bad_arguments(tmp_path):
    with pytest.raises(TypeError, match="got int"):
        wootz.optimize(3)
    with pytest.raises(TypeError, match="unknown option 'fast'"):
        wootz.optimize(make_trainer(lora_model(), tmp_path), fast=True)
