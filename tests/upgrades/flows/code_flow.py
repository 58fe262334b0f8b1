import os
from decimal import Decimal

from sluiceway import flow


def price(count):
    with open(os.environ["RAN"], "a") as ran:
        ran.write("code\n")
    return Decimal("1.10") * count, {count}


@flow
async def order(f):
    prices = await f.map(lambda count: f.step(price, count), [1, 2])
    size = await f.human("Which size?", choices=["small", "large"], name="size")
    return f"{size} {prices}"
