import numpy as np
import pytest
import torch

from stepgauge import InputError, load_policy
from stepgauge.agents.stacked import StackedPolicy, can_share
from support.policies import KINDS, batch, edit_checkpoint, observations, save_actor

OWNERS = {"even": [2, 0, 1, 1, 0, 2], "uneven": [0] * 4 + [2] + [0] * 7 + [1] * 2, "one idle": [2, 2, 0]}


def actors(folder, kinds):
    paths, models = zip(*(save_actor(folder / str(n), **KINDS[kind]) for n, kind in enumerate(kinds)), strict=True)
    return paths, models


@pytest.mark.parametrize("owners", OWNERS)
@pytest.mark.parametrize("kinds", [*([kind] * 3 for kind in KINDS), ["lstm", "gru", "plain"]], ids="-".join)
def test_each_env_gets_its_own_policy_s_actions(tmp_path, kinds, owners):
    paths, models = actors(tmp_path, kinds)
    policies, owner = [load_policy(path) for path in paths], np.array(OWNERS[owners])
    stacked = StackedPolicy(policies, owner)
    assert stacked.shared == can_share(policies) == (len(set(kinds)) == 1)
    for step in range(6):
        groups = observations(len(owner))
        expected = torch.stack([model(batch(groups)) for model in models])[owner, np.arange(len(owner))]
        given = groups if step % 2 else groups["policy"].numpy()
        torch.testing.assert_close(stacked(given), expected, atol=2e-5, rtol=1e-4)
        done = None if step == 3 else torch.rand(len(owner)) < 0.4
        for policy in (stacked, *models):
            policy.reset(done)


@pytest.mark.parametrize("kind", ["normalised", "lstm", "gru"])
def test_nan_stays_in_its_env_and_ends_with_its_episode(tmp_path, kind):
    paths, _ = actors(tmp_path, [kind] * 3)
    edit_checkpoint(paths[1], lambda content: content["actor_state_dict"]["mlp.0.weight"].fill_(torch.nan))
    owner = np.array(OWNERS["uneven"])
    stacked = StackedPolicy([load_policy(path) for path in paths], owner)
    x = observations(len(owner))["policy"]
    first = np.arange(len(owner)) == 0
    broken = stacked(x.masked_fill(torch.from_numpy(first)[:, None], torch.nan)).isnan().any(dim=1)
    assert broken.tolist() == ((owner == 1) | first).tolist()
    stacked.reset(first)
    assert stacked(x).isnan().any(dim=1).tolist() == (owner == 1).tolist()


def test_equal_shapes_with_another_activation_do_not_share(tmp_path):
    assert not can_share([load_policy(save_actor(tmp_path / name, activation=name)[0]) for name in ("elu", "tanh")])


def test_a_recurrent_policy_listed_twice_keeps_a_state_for_each_env(tmp_path):
    paths, models = actors(tmp_path, ["lstm", "plain"])
    recurrent, plain = map(load_policy, paths)
    stacked = StackedPolicy([recurrent, recurrent, plain], [0, 1, 2])
    for _ in range(3):
        groups = observations(3)
        torch.testing.assert_close(stacked(groups)[:2], models[0](batch(groups))[:2])
    with pytest.raises(InputError, match="4 envs"):
        stacked(observations(4))
    with pytest.raises(ValueError, match="one index below 1"):
        StackedPolicy([plain], [0, -1])
