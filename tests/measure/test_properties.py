import pytest
from hypothesis import strategies as st

from stepgauge.measure import limits
from stepgauge.measure.gpus import smi
from stepgauge.measure.gpus.driver import Gpu
from stepgauge.measure.gpus.visible import visible_gpus
from stepgauge.measure.secrets import redact
from support.properties import for_all, joined, names

figures = st.integers(0, 10**5) | st.sampled_from(["[N/A]", "[Not Supported]", "[Unknown Error]", "ERR!", ""])
GPUS = [Gpu(index, f"GPU-{letter * 8}", "A100") for index, letter in enumerate("abcd")]


@for_all(
    st.lists(st.tuples(joined(["NVIDIA", " A100", ", 80GB", " (x)"]), figures, figures), min_size=1, max_size=3),
    st.sampled_from(["", "WARNING: infoROM is corrupted, at gpu 0000:00:04.0\n"]),
    st.sampled_from(["\n", "\r\n"]),
)
def test_each_figure_of_nvidia_smi_is_its_number_or_a_reason(listed, notice, line_end):
    def answer(query, *_):
        rows = [
            {"uuid": f"GPU-{index}", "index": index, "name": name, "memory.used": memory, "power.draw": power}
            for index, (name, memory, power) in enumerate(listed)
        ]
        asked = query.partition("=")[2].split(",")
        return notice + "".join(", ".join(str(row.get(key, "[N/A]")) for key in asked) + line_end for row in rows)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(smi, "_run", answer)
        gpus = (driver := smi.NvidiaSmi()).devices()
        readings = driver.read(gpus)
    for gpu, reading, (name, memory, power) in zip(gpus, readings, listed, strict=True):
        assert (gpu.name, gpu.memory_bytes) == (name.strip(), None)
        assert reading["memory"] == (memory * 2**20 if isinstance(memory, int) else f"nvidia-smi reads {memory}")
        assert reading["power"] == (power if isinstance(power, int) else f"nvidia-smi reads {power}")


@for_all(
    st.lists(st.tuples(st.sampled_from(GPUS), st.booleans()), unique_by=lambda entry: entry[0]),
    st.sampled_from([[], ["-1", "0"], ["9", "0"], ["GPU-", "0"], ["none"]]),
)
def test_visible_devices_are_those_listed_before_the_first_bad_entry(listed, ending):
    entries = [gpu.uuid[:6] if by_uuid else str(gpu.index) for gpu, by_uuid in listed]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CUDA_VISIBLE_DEVICES", ",".join(entries + ending))
        assert visible_gpus(GPUS) == [gpu for gpu, _ in listed]


@for_all(st.tuples(*[st.none() | st.integers(1, 10**12)] * 3), examples=25)
def test_the_tightest_limit_of_nested_cgroups_binds(tmp_path, sizes):
    (tmp_path / "job/step").mkdir(parents=True, exist_ok=True)
    (tmp_path / "own").write_text("0::/job/step\n")
    for folder, size in zip((".", "job", "job/step"), sizes, strict=True):
        (tmp_path / folder / "memory.max").write_text(f"{size or 'max'}\n")
        (tmp_path / folder / "cpu.max").write_text(f"{size or 'max'} 1000\n")
    least = min(filter(None, sizes), default=None)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(limits, "CGROUP_ROOT", tmp_path)
        patch.setattr(limits, "MEMBERSHIP", tmp_path / "own")
        assert (limits.memory_limit(), limits.cpu_limit()) == (least, least and least / 1000)


@for_all(
    st.lists(names, max_size=2),
    joined([*"aZ9-_+.!"]).map("s3cr3t{}".format),
    st.sampled_from(["--api_key\0{}", "--token={}", "WANDB_API_KEY={}", "https://me:{}@host/x", "a --password {} b"]),
)
def test_a_secret_goes_and_the_words_around_it_stay(others, secret, form):
    words = redact([*others, *form.format(secret).split("\0"), *others])
    assert words == [*others, *form.format("<redacted>").replace("me:", "").split("\0"), *others]
