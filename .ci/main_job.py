"""The main job, for an installed copy: it fails if a template, script or style was not packaged."""

import tempfile
from pathlib import Path

import opik_verify_nb as ov

assert "site-packages" in ov.__file__, "this must run against an installed copy"
verdict = ov.demo("hold")
assert verdict.status == "hold"
assert "regressions" in repr(verdict.summary())
assert "regressions" in verdict.to_markdown()
assert verdict.explain().sections
assert len(verdict.widget().selection)
with tempfile.TemporaryDirectory() as folder:
    assert "plotly" in verdict.to_html(Path(folder, "verdict.html")).read_text(encoding="utf-8")
    saved = verdict.candidate.save(Path(folder, "candidate.parquet"))
    assert ov.verify(verdict.baseline, saved, verdict.policy).status == "hold"
print(f"opik_verify_nb {ov.__version__} runs its main job")
