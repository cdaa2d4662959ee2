import subprocess
import sys

STUBBORN = """
import asyncio, contextlib
from gateway.daemons import common

async def work():
    with contextlib.suppress(asyncio.CancelledError):
        await asyncio.Event().wait()
    await asyncio.Event().wait()

common.CANCEL_AGAIN = 0.01
asyncio.run(common.until_orphaned(work()))
"""


def test_an_orphan_exits_although_a_task_swallows_its_cancellation():
    subprocess.run([sys.executable, "-c", STUBBORN], stdin=subprocess.DEVNULL, check=True, timeout=60)
