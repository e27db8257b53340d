"""Loops settle on a few programs, and give the CPU's results."""

import copy
import re
from typing import Any

import pytest
import torch
from torch import nn
from transformers import LlamaConfig, LlamaForCausalLM

from tensord_torch import compile_count
from tests.python import harness


def _small_llama(layers: int = 2) -> Any:
    sizes = {
        "hidden_size": 32,
        "intermediate_size": 48,
        "num_hidden_layers": layers,
        "vocab_size": 99,
    }
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2}
    return LlamaForCausalLM(LlamaConfig(**sizes, **heads, initializer_range=0.3, pad_token_id=0))


def _train(model: Any, steps: int, steps_per_read: int) -> tuple[list[float], list[int]]:
    """Gives the losses that it reads, and the number of compiles after each step."""
    optimizer = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    data = torch.randint(99, (steps, 2, 8), generator=torch.Generator().manual_seed(0)).to(
        model.device
    )
    losses, compiles = [], []
    for step in range(steps):
        optimizer.zero_grad()
        loss = model(data[step], labels=data[step], use_cache=False).loss
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        schedule.step()
        if (step + 1) % steps_per_read == 0:
            losses.append(loss.item())
        compiles.append(compile_count())
    return losses, compiles


@pytest.mark.parametrize("steps_per_read", [1, 12])
@pytest.mark.parametrize("is_compiled", [False, True])
def test_training_compiles_nothing_after_its_third_step(
    steps_per_read: int, is_compiled: bool
) -> None:
    model = _small_llama()
    remote = copy.deepcopy(model).to("tensord")
    losses, compiles = _train(torch.compile(remote) if is_compiled else remote, 12, steps_per_read)
    assert compiles[2] == compiles[-2]
    assert losses == pytest.approx(_train(model, 12, steps_per_read)[0], rel=1e-3)


@pytest.mark.parametrize("padding", [0, 3])
def test_generation_has_the_cpus_tokens_and_few_programs(padding: int) -> None:
    model, prompts = _small_llama().eval(), torch.randint(1, 99, (2, 7))
    prompts[0, :padding] = 0

    def generate(device: str) -> Any:
        given = prompts.to(device)
        options = {
            "max_new_tokens": 500,
            "min_new_tokens": 500,
            "attention_mask": (given != 0).long(),
        }
        return model.to(device).generate(given, **options).tolist()

    before = compile_count()
    assert generate("tensord") == generate("cpu")
    assert compile_count() - before <= 40


@pytest.mark.parametrize("options", [{"repetition_penalty": 1.3}, {"num_beams": 2}], ids=str)
def test_sizes_that_keep_changing_do_not_compile_the_model_again(options: Any) -> None:
    script = f"""
        import torch
        from tests.torch.test_loops import _small_llama
        torch.manual_seed(0)
        model, prompt = _small_llama(layers=8).eval(), torch.randint(3, 99, (1, 7))
        options = {options} | {{"max_new_tokens": 24, "min_new_tokens": 24}}
        expected = model.generate(prompt, **options).tolist()
        assert model.to("tensord").generate(prompt.to("tensord"), **options).tolist() == expected
    """
    process = harness.start_script(script, TENSORD_TORCH_DEBUG="1")
    errors = harness.finish_script(process)[1]
    assert process.returncode == 0, errors
    sizes = [int(each) for each in re.findall(r"a program of (\d+) values", errors)]
    assert sum(size > max(sizes) / 2 for size in sizes) <= 10


def test_changing_numbers_and_positions_are_arguments() -> None:
    table = torch.arange(200.0, device="tensord").view(100, 2)
    before = compile_count()
    sums = [(table[i] * (i + 0.5) + i).clamp(max=1e4 - i).sum().item() for i in range(50)]
    assert sums == [(2 * i) * (i + 0.5) + (2 * i + 1) * (i + 0.5) + 2 * i for i in range(50)]
    assert compile_count() - before <= 3


def test_a_loop_that_reads_nothing_is_cut() -> None:
    x, step = torch.zeros(4, device="tensord"), torch.ones(4).to("tensord")
    before = compile_count()
    for _ in range(20_000):
        x = x + step
    assert 0 < compile_count() - before <= 3
    assert x.tolist() == [20_000] * 4


def test_a_large_pass_that_ends_in_a_read_is_sent_in_pieces_that_repeat() -> None:
    weights = [torch.full([1 << 20], i / 1024, device="tensord") for i in range(200)]
    torch.accelerator.synchronize()
    counts = []
    for _ in range(5):
        x = torch.zeros(1 << 20, device="tensord")
        for weight in weights:
            x = -(weight - x)
        assert x[0].item() == -sum(range(200)) / 1024
        counts.append(compile_count())
    assert counts[1] - counts[0] >= 2
    assert counts[2] == counts[4]


def test_counters_and_flags_cost_no_compiles() -> None:
    before, tokens = compile_count(), torch.zeros(1, dtype=torch.int64, device="tensord")
    for _ in range(30):
        tokens = torch.cat([tokens, tokens[-1:] + 2])
    assert tokens.tolist() == list(range(0, 62, 2))
    assert compile_count() - before <= 1
