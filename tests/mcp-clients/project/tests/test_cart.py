import unittest

from shop.cart import Cart


class CartTest(unittest.TestCase):
    def test_a_few_cost_the_full_price(self):
        cart = Cart()
        cart.add(100, 9)
        self.assertEqual(cart.total(), 900)

    def test_ten_get_the_discount(self):
        cart = Cart()
        cart.add(100, 10)
        self.assertEqual(cart.total(), 900)
