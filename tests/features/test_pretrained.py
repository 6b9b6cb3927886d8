"""Weights are fetched only with a notice, and used only if they are the published ones."""

import huggingface_hub
import pytest

from segtransfer import InputError
from segtransfer.features.pretrained import SAM2, WeightsUnavailable, load_pretrained


def test_a_named_folder_that_lacks_the_files_is_refused_with_no_download(tmp_path, monkeypatch):
    monkeypatch.setenv("SEGTRANSFER_WEIGHTS", str(tmp_path))
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", pytest.fail)
    with pytest.raises(WeightsUnavailable, match=r"sam2.1-hiera-tiny lacks config.json and model"):
        load_pretrained(SAM2)


def test_an_altered_file_is_refused(tmp_path, monkeypatch):
    monkeypatch.setenv("SEGTRANSFER_WEIGHTS", str(tmp_path))
    (tmp_path / SAM2.name).mkdir()
    for name in SAM2.digests:
        (tmp_path / SAM2.name / name).write_text("{}")
    with pytest.raises(InputError, match=r"config.json is not the file that facebook/sam2"):
        load_pretrained(SAM2)


def test_a_download_is_announced_first_and_its_failure_names_the_way_out(monkeypatch, caplog):
    def fail(**request):
        assert "156 MB, licence Apache 2.0" in caplog.text and request["token"] is False
        raise ConnectionError

    monkeypatch.delenv("SEGTRANSFER_WEIGHTS", raising=False)
    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda **_: None)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", fail)
    with pytest.raises(WeightsUnavailable, match=r"\(ConnectionError\).*set SEGTRANSFER_WEIGHTS"):
        load_pretrained(SAM2)
