import pytest

from stepgauge.base.errors import InputError
from stepgauge.protocols import TaskRequest
from stepgauge.sims.isaaclab.names import registered_name
from stepgauge.sims.registry import open_task


@pytest.mark.parametrize(("task", "named"), [("Isaac-Cartpole", "Isaac Lab"), ("Mjlab-Cartpole-Balance", "mjlab")])
def test_a_missing_simulator_is_never_replaced_by_another(task, named):
    with pytest.raises(InputError, match=f"{named} is not installed"):
        open_task(TaskRequest(task))


@pytest.mark.parametrize(
    ("request_", "message"),
    [
        (TaskRequest("Guage-Cartpole"), "Did you mean Gauge-Cartpole"),
        (TaskRequest("no_such_module:Env-v0"), "Cannot import no_such_module"),
        (TaskRequest("CartPole-v1", num_envs=0), "num_envs is 0"),
        (TaskRequest("CartPole-v1", device="gpu"), "not a device"),
    ],
)
def test_a_bad_request_names_its_cause(request_, message):
    with pytest.raises(InputError, match=message):
        open_task(request_)


def test_an_isaac_name_is_renamed_only_if_the_registry_lacks_it():
    registered = ["Isaac-Cartpole", "Isaac-Old-v0", "Isaac-Old"]
    assert registered_name("Isaac-Cartpole-v0", registered) == "Isaac-Cartpole"
    assert registered_name("Isaac-Old-v0", registered) == "Isaac-Old-v0"


def test_a_gymnasium_env_that_never_speaks_of_success_has_no_success_terms():
    assert open_task(TaskRequest("CartPole-v1", 2))[1].make_env().success_terms == ()
    assert open_task(TaskRequest("support.scripted:Scripted-v0", 2))[1].make_env().success_terms == ("success",)
