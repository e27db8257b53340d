"""Views share storage, and see each other's writes, exactly as on the CPU."""

import random
from collections.abc import Callable
from typing import Any

import pytest
import torch

Change = Callable[[Any], Any]


def _random_view(rng: random.Random, x: Any) -> Change:
    if x.dim() == 0:
        return lambda t: t[None]
    axis, other = rng.randrange(x.dim()), rng.randrange(x.dim())
    start, step = rng.randrange(x.shape[axis]), rng.randint(1, 3)
    size = rng.randint(1, x.shape[axis] - start)
    views: list[Change] = [
        lambda t: t.transpose(axis, other),
        lambda t: t.narrow(axis, start, size),
        lambda t: t[(slice(None),) * axis + (slice(start, None, step),)],
        lambda t: t.select(axis, start),
        lambda t: t.unsqueeze(axis),
        lambda t: t.reshape(-1),
        lambda t: t.clone(),
        lambda t: t.unfold(axis, size, size),
        lambda t: t.diagonal(0, axis, other) if axis != other else t.flip(axis),
        lambda t: t.unflatten(axis, (2, -1)) if t.shape[axis] % 2 == 0 else t.contiguous(),
    ]
    return rng.choice(views)


def _random_write(rng: random.Random, x: Any) -> Change:
    number, data = rng.randint(-3, 3), torch.randint(-9, 9, x.shape).to(x.dtype)
    writes: list[Change] = [
        lambda t: t.add_(number),
        lambda t: t.fill_(number),
        lambda t: t.neg_(),
        lambda t: t.copy_(data),
        lambda t: t.sub_(data.to(t.device)),
        lambda t: t.masked_fill_(t > number, 1),
        lambda t: torch.maximum(t, data.to(t.device), out=t),
    ]
    return rng.choice(writes)


@pytest.mark.parametrize("dtype", [torch.float32, torch.int64], ids=str)
@pytest.mark.parametrize("seed", range(20))
def test_chains_of_views_and_writes(seed: int, dtype: Any) -> None:
    rng = random.Random(seed)
    base = torch.arange(120).to(dtype).view(4, 5, 6).permute(rng.sample(range(3), 3))
    pairs = [(base.to("tensord"), base)]
    for _ in range(30):
        ours, theirs = rng.choice(pairs)
        kind = rng.random()
        if kind < 0.55:
            view = _random_view(rng, theirs)
            pairs.append((view(ours), view(theirs)))
        elif kind < 0.95:
            write = _random_write(rng, theirs)
            write(ours), write(theirs)
        else:
            assert torch.equal(ours.cpu(), theirs)
    together = torch.cat([ours.flatten() for ours, _ in pairs])
    assert torch.equal(together.cpu(), torch.cat([theirs.flatten() for _, theirs in pairs]))


def test_gradients_pass_through_writes_to_views() -> None:
    def gradient(device: str) -> Any:
        x = torch.arange(12.0, device=device).view(3, 4).requires_grad_()
        y = x * 2
        y[1:, ::2].mul_(x[0, :2])
        y.t()[3].sin_()
        return torch.autograd.grad(y.square().sum(), x)[0].cpu()

    torch.testing.assert_close(gradient("tensord"), gradient("cpu"))


def test_a_view_of_another_type_sees_the_same_bytes() -> None:
    theirs = torch.randn(2, 4)
    ours = theirs.to("tensord")
    for each in (ours, theirs):
        each.view(torch.uint8)[1, 3] = 0
        torch.view_as_complex(each.view(4, 2))[0].mul_(1j)
    assert torch.equal(ours.view(torch.int16).cpu(), theirs.view(torch.int16))


def test_a_wider_view_leaves_the_rest_of_its_storage() -> None:
    x = torch.arange(10, dtype=torch.uint8).to("tensord")
    x[:8].view(torch.int32).add_(1)
    assert x.tolist() == [1, 1, 2, 3, 5, 5, 6, 7, 8, 9]


def test_a_cpu_tensor_may_change_once_it_is_sent() -> None:
    source = torch.ones(1 << 20)
    sent = source.to("tensord", non_blocking=True)
    source.zero_()
    assert sent.sum().item() == 1 << 20


def test_writing_to_an_expanded_tensor_is_refused() -> None:
    with pytest.raises(RuntimeError, match="more than one element"):
        torch.ones(1, device="tensord").expand(3).add_(torch.arange(3.0, device="tensord"))
