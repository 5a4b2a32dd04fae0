"""What holds for every command."""

import os
import subprocess
import sys

import pytest

import stepgauge
from stepgauge.cli.eval_flags import add_eval_flags
from stepgauge.cli.parser import Parser
from stepgauge.cli.verbs import QUESTIONS, VERBS
from stepgauge.report.terminal.screen import Screen
from support.cli import run_stepgauge


def modules_after(code):
    program = f"import sys; before = set(sys.modules); {code}; print(*set(sys.modules) - before)"
    names = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout
    return {name.partition(".")[0] for name in names.splitlines()[-1].split()} - sys.stdlib_module_names


def test_the_overview_and_the_package_import_nothing_third_party():
    assert modules_after("from stepgauge.cli.main import main; main(['--help'])") == {"stepgauge"}


def test_no_command_needs_torch_or_a_simulator_to_load():
    imports = "; ".join(f"import stepgauge.cli.commands.{verb.replace(' ', '_')}" for verb in VERBS)
    assert not modules_after(imports) & {"torch", "mujoco", "gymnasium", "matplotlib", "submitit", "wandb"}


@pytest.mark.parametrize("name", stepgauge.__all__)
def test_every_public_name_resolves(name):
    assert callable(getattr(stepgauge, name))


def test_the_overview_lists_each_command_once_under_its_question(cli):
    sections = {lines[0]: lines[1:] for lines in map(str.splitlines, cli("--help").out.split("\n\n"))}
    listed = {question: [row[:17].strip() for row in rows] for question, rows in sections.items() if rows}
    assert [verb for verbs in listed.values() for verb in verbs] == list(VERBS)
    assert list(listed) == list(QUESTIONS.values())
    assert "rank" in listed["Which checkpoint should ship?"]
    assert [line for line in cli("profile", "--help").out.splitlines() if "?" in line] == ["Where does the time go?"]


@pytest.mark.parametrize("verb", VERBS)
def test_every_command_has_help(cli, capfd, verb):
    with pytest.raises(SystemExit) as stopped:
        cli(*verb.split(), "--help")
    assert stopped.value.code == 0
    assert "--json" in capfd.readouterr().out


@pytest.mark.parametrize(
    ("words", "fix"),
    [
        (["rnak"], "Did you mean rank?"),
        (["bench", "stpe"], "Did you mean bench step"),
        (["train", "--tsak", "x"], "Did you mean --task"),
        (["train", "--task", "x", "--num_envs", "-4"], "1 or more"),
        (["train", "--task", "x", "--timeout", "nan"], "above 0"),
        (["train", "--task", "x", "stray"], "unexpected 'stray'"),
    ],
)
def test_a_mistake_gets_a_fix_and_one_json_document_but_no_traceback(cli, words, fix):
    done = cli(*words, "--json", expect=2)
    assert fix in done.err
    assert "Traceback" not in done.err
    assert done.json["error"]["exit_code"] == 2
    assert "Traceback" in cli(*words, "--debug", expect=2).err


def test_flags_take_both_spellings_and_overrides_may_stand_anywhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "lr=0.1").mkdir()
    parser = Parser("rank", "")
    parser.add_argument("paths", nargs="+")
    add_eval_flags(parser, overrides_after="paths")
    args = parser.parse(["a", "x=1", "--num-envs=4", "lr=0.1", "--task", "k=v", "--enable-cameras", "env.y=[1, 2]"])
    assert (args.paths, args.overrides) == (["a", "lr=0.1"], ["x=1", "env.y=[1, 2]"])
    assert (args.num_envs, args.task, args.enable_cameras) == (4, "k=v", True)


def test_a_users_text_stays_text_on_the_terminal(capsys):
    Screen().table(["[b]"], [["[red]x[/red] \x1b[2J :smile:"]])
    out = capsys.readouterr().out
    assert "[b]" in out
    assert r"[red]x[/red] \x1b[2J :smile:" in out


def test_a_letter_that_the_locale_lacks_is_spelled_out(tmp_path):
    (tmp_path / "a.yaml").write_text("soil: clay")
    (tmp_path / "b.yaml").write_bytes("soil: l\u00f6ss".encode())
    options = {"cwd": tmp_path, "env": {**os.environ, "PYTHONIOENCODING": "ascii"}}
    assert r"l\xf6ss" in run_stepgauge("diff", "--run-a", "a.yaml", "--run-b", "b.yaml", **options).out
