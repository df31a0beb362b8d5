import pytest
import torch

from sparrec.training.muon import Muon, orthogonalised


def test_an_update_keeps_its_directions_and_loses_their_sizes():
    generator = torch.Generator().manual_seed(0)
    left, right = torch.linalg.qr(torch.randn(2, 8, 8, generator=generator)).Q
    values = torch.logspace(0, -1.5, 8) * 1e-4
    seen = left.T @ orthogonalised((left * values @ right)[None])[0] @ right.T
    torch.testing.assert_close(seen, seen.diag().diag(), atol=1e-3, rtol=0)
    assert seen.diag().tolist() == pytest.approx([0.95] * 8, abs=0.3)


def test_two_steps_worked_out_by_hand():
    # A 1 × 1 square is scaled to ±1, and four rounds of 3.4445x − 4.775x³ + 2.0315x⁵ take 1 to 1.0900.
    matrix = torch.nn.Parameter(torch.tensor([[1.0, 1.0]]))
    muon = Muon([matrix], 1, lr=0.1, weight_decay=0.5)
    matrix.grad = torch.tensor([[2.0, -300.0]])
    muon.step()
    assert matrix[0].tolist() == pytest.approx([0.95 - 0.109, 0.95 + 0.109], abs=1e-3)
    # Nesterov's momentum is 0.19 × this gradient + 0.081 × the last: it turns for the first entry alone.
    matrix.grad = torch.tensor([[-1.0, 100.0]])
    muon.step()
    assert matrix[0].tolist() == pytest.approx([0.95 * 0.841 + 0.109, 0.95 * 1.059 + 0.109], abs=1e-3)


@pytest.mark.parametrize("shape", [(4, 4), (12, 4), (4, 8)])
def test_it_finds_a_matrix_whose_inputs_differ_much_in_size(shape):
    generator = torch.Generator().manual_seed(0)
    wanted, unused = torch.randn(shape, generator=generator), torch.nn.Parameter(torch.ones(4, 4))
    matrix, sizes = torch.nn.Parameter(torch.zeros(shape)), torch.logspace(0, -1, shape[1])
    muon = Muon([unused, matrix], 4, lr=0.1)
    for step in range(200):
        muon.param_groups[0]["lr"] = 0.1 * (1 - step / 200)
        muon.zero_grad()
        ((matrix - wanted) * sizes).square().sum().backward()
        muon.step()
    torch.testing.assert_close(matrix.data, wanted, atol=0.05, rtol=0)
    assert (unused == 1).all()
