"""The examples and the Python in the docs run, and show what they claim."""

import re
import runpy
from pathlib import Path

import matplotlib.pyplot as plt
import pytest
import tifffile
from PIL import Image
from scenes import dark_photo, micrograph

ROOT = Path(__file__).parent.parent
CLAIMS = {
    "plot_photo": lambda v: v["panels"]["default"].mean() > 2 * v["dark"].mean(),
    "plot_multichannel_stack": lambda v: v["result"][0].mean() < 0.7 * v["result"][5].mean(),
    "plot_control_and_treated": lambda v: v["recipe"].ranges[0][1] > 150,
    "plot_threshold": lambda v: len(v["nuclei"]) >= 7,
    "plot_traces_and_tracks": lambda v: (
        v["traces"]["enhanced"] == pytest.approx(v["traces"]["raw"], abs=1)  # Events are 5 high.
        and v["steps"]["enhanced"] == pytest.approx(v["steps"]["raw"], rel=0.05)
        and v["enhanced"][:30, 32, 20].std() < v["raw"][:30, 32, 20].std() / 4
    ),
    "plot_larger_than_memory": lambda v: v["result"].nbytes > 2**36,
    "plot_own_model": lambda v: (
        v["fused"] == pytest.approx(v["plain"], rel=1e-3) and v["fused"][-1] < v["fused"][0] / 3
    ),
}


@pytest.mark.parametrize("path", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.stem)
def test_example(path, monkeypatch):
    plt.switch_backend("agg")
    monkeypatch.setattr(plt, "show", lambda: plt.close("all"))
    assert CLAIMS[path.stem](runpy.run_path(str(path)))


@pytest.mark.parametrize(
    "page", ["README.md", *(f"docs/{x}.md" for x in ("arrays", "files", "ops", "video", "export"))]
)
def test_python_in_the_docs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Image.fromarray(dark_photo()).save("night.jpg")
    (tmp_path / "experiment").mkdir()
    tifffile.imwrite("experiment/control.tif", micrograph())
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)
    assert blocks
    exec("\n".join(blocks), {})


def test_links_in_the_docs_lead_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8")):
            assert (page.parent / target).exists(), f"{page.name}: {target}"
