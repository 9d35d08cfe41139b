"""Prices, in cents."""

BULK_QUANTITY = 10


def line_price(unit_price, quantity):
    """Ten or more of one item cost a tenth less."""
    price = unit_price * quantity
    if quantity > BULK_QUANTITY:
        price -= price // 10
    return price
