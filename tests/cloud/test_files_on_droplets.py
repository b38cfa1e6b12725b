"""What a program writes on a droplet goes with it, so a run says what it leaves there."""

from pathlib import Path

from chisel.model import units
from chisel.model.codec import epoch
from support.pasting import paste_fetch

TRAIN = "echo weights > 'my model.pt'; echo 1 > loss.txt"


def test_files_that_were_not_pulled_are_named_with_their_end_and_the_command_that_fetches_them(renter, cloud):
    renter.chisel("run", "--detach", "--build", "echo built > app.bin", "--pull", "loss.txt", TRAIN)
    attached = renter.chisel("attach", "--json")
    run = attached.json
    assert run["not_pulled"]["largest"] == [{"path": "my model.pt", "size_bytes": 8}]
    assert f"It goes with {run['host']}, at {units.moment(epoch(run['droplet']['ends_at']))} unless" in attached.stderr
    (file,) = paste_fetch(renter, attached.stderr)["files"]
    assert Path(file).read_text() == "weights\n"

    last = renter.chisel("run", "--down", TRAIN)
    assert f"They went with {run['host']}; --pull would have kept them." in last.stderr
    assert "chisel fetch" not in last.stderr
    assert "is gone with its files" in paste_fetch(renter, attached.stderr, expect=2)["error"]["message"]
    assert cloud.live() == []
