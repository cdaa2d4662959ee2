import shutil
import sys

from tests.support.servers import CHECKOUT


def test_the_examples_give_their_answers(gw):
    shutil.copytree(CHECKOUT / "examples/dag", gw.work, dirs_exist_ok=True)
    gw("dag", "check", "words.dag")
    assert (
        "of 4 nodes done" in gw.run(["sh", "-ec", "gw submit-dag words.dag; gw dag status words.dag"]).stdout
    )
    assert gw.run([sys.executable, "layers.py"], timeout=120).stdout == "385\n"
    gw("wait", "words.dag.dagman.log")
    assert int((gw.work / "total").read_text()) == len((gw.work / "words.dag").read_text().split())
