import pytest
import torch

from trainables.hardware import fast_dtype


@pytest.mark.parametrize(
    ("name", "features", "dtype"),
    [
        ("AMD EPYC 7R13", [], torch.float32),
        ("AMD EPYC 9R45", ["avx512_bf16"], torch.bfloat16),
        ("Intel Xeon", ["avx512_bf16"], torch.float32),
        ("Intel Xeon", ["avx512_bf16", "amx_bf16"], torch.bfloat16),
        ("Apple M2", ["bf16"], torch.float32),
    ],
)
def test_a_cpu_uses_bfloat16_only_where_it_is_quicker(monkeypatch, name, features, dtype):
    capabilities = {"cpu_name": name, **dict.fromkeys(features, True)}
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: capabilities)
    assert fast_dtype.__wrapped__(torch.device("cpu")) == dtype
