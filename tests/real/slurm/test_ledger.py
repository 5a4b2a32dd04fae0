import subprocess

from stepgauge.runs.squeue import read_queue


def submit(script, *flags):
    command = ["sbatch", "--parsable", "--output=/dev/null", *flags, "--wrap", script]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()


def test_sync_follows_real_jobs_to_their_ends(cli, until):
    def sync_once(states):
        until(lambda: states.items() <= {job.id: job.state for job in read_queue()}.items())
        cli("ledger", "sync")
        return {row["name"]: row["status"] for row in cli("ledger", "list", "--json").json["ongoing"]}

    jobs = {"good": submit("true"), "bad": submit("false"), "long": submit("sleep 600")}
    jobs |= {"array": submit("true", "--array=0-2", "--hold"), "forgotten": "999999"}
    for name, job in jobs.items():
        cli("ledger", "add", name, "--job_id", job, "--status", "submitted")
    assert sync_once({jobs["good"]: "COMPLETED", jobs["bad"]: "FAILED", jobs["long"]: "RUNNING"}) == {
        "good": "ended (COMPLETED)",
        "bad": "ended (FAILED)",
        "long": "running",
        "array": "pending",
        "forgotten": "left the queue",
    }
    subprocess.run(["scancel", jobs["long"]], check=True)
    assert sync_once({jobs["long"]: "CANCELLED"})["long"] == "ended (CANCELLED)"
