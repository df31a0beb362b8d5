"""Which rows are lines of orders, and which of those were refunded or cancelled."""

import polars as pl
import pytest
from exports import NOON, lines

DAY = "2026-01-01"
UNDONE = [("kept", "purchase"), ("back", "return")]


def order_lines(**columns):
    return pl.DataFrame(
        {"user_id": 1, "ts": NOON, "order_id": [1, 2, 3], "sku": ["kept", "off", "back"]} | columns
    ).write_csv()


@pytest.mark.parametrize(
    "columns",
    [
        {"order_status": ["Delivered", "canceled", "Refunded"]},
        {"Status": ["Awaiting pickup", "Cancelled by customer", "Shipped - Returned to Seller"]},
        {"state": ["partially_refunded", "wc-failed", "order_refunded"]},
        {"state": ["Return rejected", "void", "refunded"]},
        {"fulfillment_status": ["shipped", "cancelled", "shipped"], "payment_status": ["paid", "paid", "refunded"]},
        {"state": ["Refund requested", "Cancelled by request", "Cancelled & Refunded"]},
        {"order_status": ["delivered", "cancelled", "returned"], "payment_status": ["paid"] * 3},
        {"status": ["Open", "Declined", "Open"], "Transaction Type": ["Charge", "Charge", "Refund"]},
        {"cancelled_at": ["1970-01-01", DAY, "01/01/1900"], "return_status": ["Not Returned", None, "Returned"]},
        {"cancelled_at": ["0000-00-00 00:00:00", DAY, None], "return_date": [None, None, DAY]},
        {"cancelled": ["N", "Y", "N"], "is_returned": [False, False, True]},
        {"qty": [2, 2, 2], "is_cancelled": [0, 1, 0], "qty_refunded": [1, 0, 2]},
    ],
)
def test_a_line_is_undone(columns, read_export, told):
    assert [event[1:] for event in told(read_export(order_lines(**columns)))] == UNDONE


@pytest.mark.parametrize(
    "columns",
    [
        {"status": ["single", "married", "single"]},
        {"subscription_status": ["active", "cancelled", "expired"]},
        {"product.status": ["approved", "draft", "unavailable"]},
        {"cancellation_date": [DAY] * 3},
        {"refund": [0.0, 0.0, 5.0]},
        {"coupon.status": ["approved", "expired", "expired"]},
        {"shipping_status": ["delivered", "tracking expired", "delivered"]},
        {"cancellation": ["Strict", "Free cancellation", "Strict"]},
        {"loan_days": [7, 7, 7], "returned": [True, False, True], "status": ["returned", "out", "returned"]},
    ],
)
def test_the_state_of_something_else_undoes_nothing(columns, read_export):
    log = read_export(order_lines(**columns))
    assert (log.values.tolist(), log.report.unused) == ([5, 5, 5], list(columns))


def test_a_status_of_payment_makes_purchases_without_orders(read_export, told):
    assert [event[1:] for event in told(read_export("user_id,sku,status\n1,kept,paid\n1,back,refunded\n"))] == UNDONE
    assert read_export("user_id,sku,status\n1,a,paid\n1,b,expired\n1,c,delivered\n").values.tolist() == [1, 1, 1]


def test_a_view_that_led_to_an_undone_order_stays_a_view(read_export):
    rows = "1,a,view,7,refunded\n1,a,buy,7,refunded\n2,b,view,8,cancelled\n2,b,buy,8,cancelled\n"
    assert read_export(f"user_id,sku,event,order_id,status\n{rows}").values.tolist() == [1, 0, 1]


def test_a_negative_total_is_a_return(read_export):
    log = read_export(order_lines(qty=[2, 1, 1], sum=[9, 0, -4]), columns={"line_total": "sum"})
    assert (log.values.tolist(), log.prices.tolist()) == ([5, 5, 0], [4.5, 0, 4])


@pytest.mark.parametrize(
    ("content", "header"),
    [
        ("user_id,sku,merchant-order-id,amazon-order-id\n1,a,,7\n1,b,,7\n", "amazon-order-id"),
        ("user_id,sku,id_order_detail,id_order\n1,a,1,7\n1,b,2,7\n", "id_order"),
        ("user_id,sku,next_order_id,increment_id\n1,a,1,7\n1,b,2,7\n", "increment_id"),
        ("user_id,sku,Transaction ID,Order ID\n1,a,1,7\n1,b,2,7\n", "Order ID"),
        (lines({"user_id": 1, "orders": [{"id": 7, "items": [{"sku": "a"}, {"sku": "b"}]}]}), "orders.id"),
        (lines({"id": 7, "customer_id": 1, "line_items": [{"sku": "a"}, {"sku": "b"}]}), "id"),
    ],
)
def test_the_order_is_found(content, header, read_export):
    log = read_export(content, "orders.jsonl" if content[0] == "{" else "orders.csv")
    assert (log.report.columns["order_id"], log.values.tolist(), log.baskets.tolist()) == (header, [5, 5], [0, 0])


def test_purchases_without_an_item_get_a_note(read_export):
    log = read_export(f"user_id,sku,event,ts\n1,a,view,{NOON}\n1,,view,{NOON}\n" + f"1,,purchase,{NOON}\n" * 2)
    assert "Purchases left out, as 'sku' is empty in them: 2." in log.report.notes
