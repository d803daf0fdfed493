import html
import re

import pytest
from fixtures import MODELS

import prenorm

PRESET = "random:layers=2,width=32,heads=2"


def test_compare_returns_json_and_an_isolated_page(tmp_path):
    text = '-<script>"é"</script> &amp; a text\n'
    report = prenorm.compare(MODELS / "gpt2", text=text, n_predict=2, html=tmp_path / "page.html")
    assert [model["name"] for model in report["models"]] == [f"{MODELS}/gpt2", f"{MODELS}/gpt2:wiring=post"]
    assert "<svg" in report.html and "<script>" not in report.html
    assert report.html == (tmp_path / "page.html").read_text()
    frame = re.fullmatch(r'<iframe [^<>]* sandbox [^<>]*srcdoc="([^"<>]*)"></iframe>', report._repr_html_())
    assert html.unescape(frame[1]) == report.html


def test_list_options_become_flags(tmp_path):
    assert "<svg" in prenorm.compare(PRESET, depths=[1, 2], seeds=2).html
    prenorm.compare(PRESET, dump=tmp_path / "dump", dump_filter=["*.hook_z", "*.hook_q"])
    assert all(name in (tmp_path / "dump").read_bytes() for name in (b"hook_z", b"hook_q"))


def test_profile_uses_the_models_settings():
    report = prenorm.Model(PRESET, threads=1).profile(prompt_tokens=4, n_predict=2, repeats=2, unfused=False)
    assert (report["model"], report["threads"], len(report["prefill"]["layers"])) == (PRESET, 1, 2)
    assert "<svg" in report.html


def test_unknown_option_is_an_error():
    with pytest.raises(prenorm.Error, match="unknown flag --beam-count"):
        prenorm.compare(PRESET, beam_count=2)
