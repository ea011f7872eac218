"""Both ways with torch.distributed.checkpoint."""

import sys
from pathlib import Path

import pytest

torch = pytest.importorskip("torch")
supervise = pytest.importorskip("supervise")
dcp = pytest.importorskip("torch.distributed.checkpoint")
format_utils = pytest.importorskip("torch.distributed.checkpoint.format_utils")

USER = [sys.executable, Path(__file__).parent / "programs/dcp_user.py"]
pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is")


def assert_same(found, expected):
    torch.testing.assert_close(found["model"], expected["model"], rtol=0, atol=0)
    torch.testing.assert_close(found["optimizer"]["state"], expected["optimizer"]["state"], rtol=0, atol=0)
    assert found["note"] == expected["note"]


def test_what_two_ranks_save_three_load_and_an_export_gives_to_dcp_itself(box):
    assert not supervise.dcp.Reader(box.path / "store").has_checkpoint()
    box.start(*USER, 2, "save").ends()
    assert supervise.dcp.Reader(box.path / "store").has_checkpoint()
    saved = torch.load(box.path / "save.pt")
    steps = [one["step"] for one in box.checkpoints(box.path / "store")]
    assert steps[-1] == 80
    assert len(steps) < 8
    box.tool("verify", "store")
    box.start(*USER, 3, "load").ends()
    assert_same(loaded := torch.load(box.path / "load.pt"), saved)
    assert loaded["optimizer"]["param_groups"] == saved["optimizer"]["param_groups"]

    supervise.dcp.export(box.path / "store", box.path / "exported")
    format_utils.dcp_to_torch_save(box.path / "exported", box.path / "exported.pt")
    assert_same(torch.load(box.path / "exported.pt"), saved)
    with pytest.raises(supervise.Error, match="holds a checkpoint already"):
        supervise.dcp.export(box.path / "store", box.path / "exported")

    (box.path / "store" / box.checkpoints(box.path / "store")[-1]["files"][1]).unlink()
    with pytest.raises(
        dcp.CheckpointException, match=r"rank1\..*h5 is missing, so rank 1's shard 'model.0.weight'\[55:110"
    ):
        dcp.load({"model": {"0.weight": torch.empty(110, 7)}}, storage_reader=supervise.dcp.Reader(box.path / "store"))
    with pytest.raises(supervise.Error, match="is missing"):
        supervise.dcp.export(box.path / "store", box.path / "partial")
    assert not list(box.path.glob("partial/*"))


def test_a_workers_checkpoint_is_read_under_its_tracked_names(tmp_path, monkeypatch):
    model = torch.nn.Linear(3, 50)
    with supervise.Worker(run_dir=tmp_path / "run") as worker:
        worker.track("model", model, supervise.Layout.DATA_PARALLEL)
        worker.track("best", {"loss": 0.5}, supervise.Layout.DATA_PARALLEL)
        worker.restore()
        worker.step()
        worker.finish()
    monkeypatch.setattr("supervise._dcp.export.BLOCK_BYTES", 100)
    supervise.dcp.export(tmp_path / "run", tmp_path / "exported")
    for reader in (supervise.dcp.Reader(tmp_path / "run"), dcp.FileSystemReader(tmp_path / "exported")):
        state = {"model": torch.nn.Linear(3, 50).double().state_dict(), "best": {"loss": 0}}
        dcp.load(state, storage_reader=reader)
        torch.testing.assert_close(state["model"], model.state_dict(), rtol=0, atol=0, check_dtype=False)
        assert state["best"] == {"loss": 0.5}
    with pytest.raises(dcp.CheckpointException, match="is the run directory of a supervisor"):
        dcp.save(state, storage_writer=supervise.dcp.Writer(tmp_path / "run"))
