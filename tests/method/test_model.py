"""Both PyTorch models against the paper's arithmetic, written out a second way."""

import numpy as np
import pytest
import torch
from frozen_vocab.pytorch import loss
from frozen_vocab.pytorch.model import TernaryLinear
from support.agreement import random_tokens, reference_logits, rms_error, trained_form_logits
from support.tiny import BITS, TINY, TOKENS, tensors_of
from transformers import AutoConfig, AutoModelForCausalLM

IDS = random_tokens(30, TOKENS)


def ternary_product(x, weights):
    normed = x / np.sqrt(np.mean(x**2, axis=-1, keepdims=True) + 1e-6)
    step, scale = np.abs(normed).max(-1, keepdims=True) / 127, np.abs(weights).mean()
    return np.rint(normed / step) @ np.rint(weights / scale).clip(-1, 1).T * step * scale


def test_the_ternary_layer_and_its_gradient():
    torch.manual_seed(0)
    layer, x = TernaryLinear(torch.nn.Linear(64, 32).weight, input_norm=True), torch.randn(5, 64) * 7
    y = layer(x)
    assert y.detach().numpy() == pytest.approx(ternary_product(x.numpy(), layer.weight.detach().numpy()), abs=1e-5)
    y.sum().backward()
    assert layer.weight.grad[0] == pytest.approx(torch.nn.functional.rms_norm(x, (64,)).sum(0), abs=0.05)


def gemma(tensors):
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(**TINY.to_json(), vocab_size=TOKENS))
    model.load_state_dict({name.replace("body.", "model."): value for name, value in tensors.items()}, strict=False)
    return model.requires_grad_(False)


@pytest.mark.parametrize("logits_of", [reference_logits, trained_form_logits])
def test_arm_a_is_transformers_gemma(tiny_folder, logits_of):
    wanted = gemma(tensors_of("A"))(torch.tensor(IDS)[None]).logits[0].numpy()
    assert logits_of(tiny_folder("A"), IDS) == pytest.approx(wanted, abs=1e-4)


@pytest.mark.parametrize("logits_of", [reference_logits, trained_form_logits])
def test_arm_b_is_its_body_between_the_codes(tiny_folder, logits_of):
    tensors = tensors_of("B")
    codes = tensors["table"].float()
    hidden = gemma(tensors).model(inputs_embeds=(codes[IDS] @ tensors["inp.weight"].T)[None]).last_hidden_state[0]
    wanted = hidden @ tensors["out.weight"].T @ codes.T / BITS**0.5 + tensors["seal"]
    assert logits_of(tiny_folder("B"), IDS) == pytest.approx(wanted.numpy(), abs=1e-4)


def test_arm_c_trains_as_it_is_verified(tiny_folder):
    assert rms_error(trained_form_logits(tiny_folder("C"), IDS), reference_logits(tiny_folder("C"), IDS)) < 0.03


def test_the_chunked_loss_is_cross_entropy(monkeypatch):
    monkeypatch.setattr(loss, "_CPU_LOGITS", 1)
    torch.manual_seed(0)
    inputs = queries, table, bias = [torch.randn(shape, requires_grad=True) for shape in ((200, 16), (50, 16), (50,))]
    targets = torch.randint(50, (200,))
    found = loss.summed_cross_entropy(*inputs, targets) / 200
    wanted = torch.nn.functional.cross_entropy(queries @ table.T + bias, targets)
    torch.testing.assert_close(found, wanted)
    torch.testing.assert_close(torch.autograd.grad(found, inputs), torch.autograd.grad(wanted, inputs))
