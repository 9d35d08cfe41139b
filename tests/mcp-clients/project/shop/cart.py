from shop.prices import line_price


class Cart:
    def __init__(self):
        self.lines = []

    def add(self, unit_price, quantity):
        self.lines.append((unit_price, quantity))

    def total(self):
        cents = 0
        for unit_price, quantity in self.lines:
            cents += line_price(unit_price, quantity)
        return cents


class WishList(Cart):
    def worth(self):
        amount = 0
        for price, count in self.lines:
            amount += line_price(price, count)
        return amount
