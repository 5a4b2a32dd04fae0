"""The examples' own shell lines, run in the folders that each service would have prepared."""

import json
import os
import shutil
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import pytest
import yaml
from jinja2 import StrictUndefined, Template

EXAMPLES = Path(__file__).parents[3] / "examples" / "ci"
SLOWER = """
from stepgauge.sims.builtin.env import BuiltinEnv
step = BuiltinEnv.step
BuiltinEnv.step = lambda env, actions: (sum(range(10**5)), step(env, actions))[1]
"""


def shell(script, folder, **variables):
    environment = {**os.environ, "STEPGAUGE_LOCK": "", "MAX_PAIRS": "1", **variables}
    return subprocess.run(["bash", "-e", "-c", script], cwd=folder, env=environment).returncode


@pytest.fixture
def project(tmp_path):
    folder = tmp_path / "candidate"
    (folder / "ci").mkdir(parents=True)
    shutil.copy(EXAMPLES / "suite.yaml", folder / "ci")
    assert shell("git init -q && git add . && git -c user.name=t -c user.email=t@t.test commit -qm first", folder) == 0
    return folder


def test_the_services_checkers_accept_them():
    assert shutil.which("shellcheck")  # actionlint would silently skip the scripts without it.
    subprocess.run(["actionlint", EXAMPLES / "github-actions.yml"], check=True)
    schema = ["--builtin-schema", "vendor.gitlab-ci", "--data-transform", "gitlab-ci"]
    subprocess.run(["check-jsonschema", *schema, EXAMPLES / "gitlab-ci.yml"], check=True)


def test_github_actions(project, tmp_path):
    steps = yaml.safe_load((EXAMPLES / "github-actions.yml").read_text())["jobs"]["speed"]["steps"]
    scripts = {step["name"]: step["run"] for step in steps if "run" in step}
    shutil.copytree(project, tmp_path / "baseline")
    assert shell(scripts["Gate"], tmp_path, GITHUB_STEP_SUMMARY="summary.md") == 0
    assert "Gauge-Cartpole, 512 envs: the task is unchanged" in (tmp_path / "summary.md").read_text()


@pytest.mark.full
def test_github_actions_fails_on_a_slower_candidate(project, tmp_path):
    steps = yaml.safe_load((EXAMPLES / "github-actions.yml").read_text())["jobs"]["speed"]["steps"]
    (project / "ci/suite.yaml").write_text("{tasks: Gauge-Cartpole, num_envs: 64, imports: [lab]}")
    (shutil.copytree(project, tmp_path / "baseline") / "lab.py").write_text("")
    (project / "lab.py").write_text(SLOWER)
    [gate] = [step["run"] for step in steps if step.get("name") == "Gate"]
    assert shell(gate, tmp_path, GITHUB_STEP_SUMMARY="failed.md", MAX_PAIRS="4") == 1
    assert "**regression**" in (tmp_path / "failed.md").read_text()


@pytest.mark.full
def test_gitlab_ci(project):
    job = yaml.safe_load((EXAMPLES / "gitlab-ci.yml").read_text())["speed"]
    base = subprocess.check_output(["git", "rev-parse", "HEAD"], cwd=project, text=True).strip()
    assert shell("\n".join(job["script"]), project, CI_MERGE_REQUEST_DIFF_BASE_SHA=base) == 0
    cases = ElementTree.parse(project / job["artifacts"]["reports"]["junit"]).findall(".//testcase")
    assert {case.get("classname") for case in cases} == {"Gauge-Cartpole, 64 envs", "Gauge-Cartpole, 512 envs"}


def test_osmo(tmp_path):
    text = (EXAMPLES / "osmo-workflow.yaml").read_text()
    values = {**yaml.safe_load(text)["default-values"], "image": "image", "launches": 2, "output": tmp_path}
    values |= {"python": "python", "task": "Gauge-Cartpole", "num_envs": 256}
    [task] = yaml.safe_load(Template(text, undefined=StrictUndefined).render(values))["workflow"]["tasks"]
    subprocess.run(task["command"] + task["args"], check=True)
    assert [json.loads(path.read_text())["Mean Total FPS"] > 0 for path in tmp_path.glob("*_runtime.json")] == [
        True
    ] * 2
