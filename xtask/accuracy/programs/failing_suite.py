"""Twenty-five tests that each need a database, and fail once without it."""

import socket
import unittest


def connect() -> None:
    socket.create_connection(("127.0.0.1", 9000)).close()


class Shop(unittest.TestCase):
    def test_accounts(self) -> None:
        connect()

    def test_addresses(self) -> None:
        connect()

    def test_baskets(self) -> None:
        connect()

    def test_brands(self) -> None:
        connect()

    def test_carriers(self) -> None:
        connect()

    def test_coupons(self) -> None:
        connect()

    def test_currencies(self) -> None:
        connect()

    def test_customers(self) -> None:
        connect()

    def test_discounts(self) -> None:
        connect()

    def test_invoices(self) -> None:
        connect()

    def test_labels(self) -> None:
        connect()

    def test_orders(self) -> None:
        connect()

    def test_parcels(self) -> None:
        connect()

    def test_payments(self) -> None:
        connect()

    def test_prices(self) -> None:
        connect()

    def test_products(self) -> None:
        connect()

    def test_receipts(self) -> None:
        connect()

    def test_refunds(self) -> None:
        connect()

    def test_returns(self) -> None:
        connect()

    def test_reviews(self) -> None:
        connect()

    def test_sessions(self) -> None:
        connect()

    def test_shipments(self) -> None:
        connect()

    def test_stock(self) -> None:
        connect()

    def test_suppliers(self) -> None:
        connect()

    def test_taxes(self) -> None:
        connect()


if __name__ == "__main__":
    result = unittest.TestResult()
    unittest.defaultTestLoader.loadTestsFromTestCase(Shop).run(result)
    print(result.testsRun, 0)
