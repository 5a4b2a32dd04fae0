import torch
from hypothesis import strategies as st

from stepgauge.agents.checkpoint import file_kind, read_checkpoint
from support.properties import REFUSED, for_all, read_or_refused


def weights(path):
    assert file_kind(path) == "checkpoint"
    return read_checkpoint(path)["actor_state_dict"]


@for_all(st.integers(0, 10**6), st.integers(0, 7), st.booleans(), examples=60)
def test_a_damaged_checkpoint_is_refused_or_holds_the_same_weights(fixtures, tmp_path, place, bit, is_cut):
    whole = fixtures / "checkpoints/rsl-6.1.0-ppo/model_4.pt"
    data = bytearray(whole.read_bytes())
    place %= len(data)
    data[place] ^= 1 << bit
    (tmp_path / "model_4.pt").write_bytes(data[:place] if is_cut else data)
    found = read_or_refused(weights, tmp_path / "model_4.pt", naming="model_4.pt")
    if found is not REFUSED:
        assert not is_cut
        torch.testing.assert_close(found, weights(whole), rtol=0, atol=0)
