"""Made-up files in the layouts of real exports, and ways to ask the command line about them."""

import json
import re
import shlex

from sparrec.cli import main

NOON = 1_767_268_800  # 2026-01-01T12:00Z
REMEDY = re.compile(r'(?:--[a-z-]+ (?:"[^"]*"|\S*[^\s.,;])(?: (?=--))?)+')


def lines(*records):
    return "".join(json.dumps(record) + "\n" for record in records)


def ga4_event(second, name, visitor, items, order=None, user=None):
    session = {"key": "ga_session_id", "value": {"string_value": None, "int_value": str(NOON)}}
    page = {"key": "page_title", "value": {"string_value": f"Page {second % 2}", "int_value": None}}
    return {
        "event_date": "20260101",
        "event_timestamp": str((NOON + second) * 10**6),
        "event_name": name,
        "event_params": [session, page],
        "user_id": user,
        "user_pseudo_id": visitor,
        "ecommerce": {"transaction_id": order or "(not set)"},
        "items": [{"item_id": item, "item_name": item.title(), "price": 2.5, "quantity": "2"} for item in items],
    }


def segment_call(minute, event, properties, user=None, anonymous="x"):
    time = f"2026-01-01T12:0{minute}:00.000Z"
    call = {"type": "track", "userId": user, "anonymousId": anonymous, "timestamp": time, "receivedAt": time}
    return call | {"event": event, "properties": properties}


def pixel_event(minute, name, data):
    return {
        "id": f"e{minute}",
        "name": name,
        "clientId": "c",
        "timestamp": f"2026-01-01T12:0{minute}:00Z",
        "data": data,
    }


def variant(sku):
    return {"id": f"v-{sku}", "sku": sku, "price": {"amount": 3.0}, "product": {"id": "p", "title": "Thing"}}


GA4 = [
    ga4_event(0, "session_start", "1.5", []),
    ga4_event(1, "view_item", "1.5", ["hat"]),
    ga4_event(2, "add_to_cart", "1.5", ["hat"]),
    ga4_event(3, "purchase", "1.5", ["hat", "sock"], "A1", "90"),
    ga4_event(4, "view_item", "2.5", ["sock"]),
]
GA4_FLAT = f"""event_date,event_timestamp,event_name,user_id,user_pseudo_id,item_id,item_name,transaction_id
20260101,{NOON + 9}000000,purchase,90,1.5,hat,Hat,A1
20260101,{NOON + 1}000000,view_item,,1.5,sock,(not set),(not set)
20260101,{NOON + 2}000000,view_promotion,,2.5,(not set),(not set),(not set)
"""
SEGMENT = [
    segment_call(0, "Product Viewed", {"product_id": 5, "price": 2, "position": 3}),
    segment_call(1, "Product Added", {"product_id": "5", "price": 2.5, "quantity": 1}),
    {"type": "identify", "userId": "90", "anonymousId": "x", "traits": {"plan": "pro"}},
    segment_call(2, "Order Completed", {"order_id": "A", "products": [{"product_id": "5"}, {"product_id": "6"}]}, "90"),
    segment_call(3, "Product Viewed", {"product_id": "6"}, anonymous="y"),
]
SEGMENT_TABLE = """id,anonymous_id,user_id,event,event_text,received_at,timestamp,product_id,position
m1,x,,product_viewed,Product Viewed,2026-01-01 12:09:00,2026-01-01 12:00:00,5,1
m2,x,90,product_added,Product Added,2026-01-01 12:08:00,2026-01-01 12:01:00,6,1
"""
PIXELS = [
    pixel_event(0, "page_viewed", {}),
    pixel_event(1, "product_viewed", {"productVariant": variant("HAT")}),
    pixel_event(2, "product_added_to_cart", {"cartLine": {"merchandise": variant("HAT"), "quantity": 2}}),
    pixel_event(
        3,
        "checkout_completed",
        {
            "checkout": {
                "order": {"id": "7"},
                "lineItems": [{"variant": variant(s), "quantity": 1} for s in ("HAT", None)],
            }
        },
    ),
]
SHOPIFY = """Name,Email,Financial Status,Paid at,Created at,Lineitem quantity,Lineitem name,Lineitem price,\
Lineitem sku,Notes,Cancelled at,Id
#4,eve@example.org,paid,,2026-01-04 13:00:00 +0100,1,Hat - S,8.00,HAT-S,,2026-01-05 10:00:00 +0100,94
#4,eve@example.org,,,2026-01-04 13:00:00 +0100,1,Sock,2.00,SOCK,,,
#3,dan@example.org,refunded,,2026-01-03 13:00:00 +0100,1,Sock,2.00,SOCK,,,93
#3,dan@example.org,,,2026-01-03 13:00:00 +0100,1,Hat - L,9.00,HAT-L,,,
#2,ann@example.org,partially_refunded,,2026-01-02 13:00:00 +0100,1,Belt - Red / 90,5.00,,,,92
#1,ann@example.org,paid,2026-01-02 09:00:00 +0100,2026-01-01 13:00:00 +0100,2,Hat - S,8.00,HAT-S,"Ring
twice",,91
#1,ann@example.org,,,2026-01-01 13:00:00 +0100,3,Sock,2.00,SOCK,,,
"""
SHOPIFY_PRODUCTS = """Handle,Title,Vendor,Tags,Option1 Name,Option1 Value,Option2 Value,Variant SKU,Variant Price,\
Image Src
hat,Hat,Acme,"wool, winter",Size,S,,HAT-S,8.00,hat.jpg
hat,,,,,L,,HAT-L,,
hat,,,,,,,,,back.jpg
sock,Sock,Bolt,"winter, sale",Title,Default Title,,SOCK,2.00,
belt,Belt,Bolt,leather,Colour,Red,90,,5.00,
cap,Cap,Bolt,,Title,Default Title,,,4.00,
"""
SHOPIFY_JSON = {
    "orders": [
        {
            "id": number,
            "name": f"#{number}",
            "user_id": None,
            "email": "ann@example.org",
            "created_at": f"2026-01-0{number}T13:00:00+01:00",
            "financial_status": status,
            "cancelled_at": None,
            "line_items": [{"id": 1, "product_id": 2, "sku": sku, "name": "Belt", "quantity": 1, "price": "8.00"}],
        }
        for number, status, sku in [(2, "refunded", "SOCK"), (1, "paid", "")]
    ]
}
WOO = """order_item_id,order_id,product_id,variation_id,customer_id,date_created,product_qty,product_net_revenue,status
1,51,20,0,3,2026-01-01 12:00:00,2,30,wc-completed
2,51,21,0,3,2026-01-01 12:00:00,1,4,wc-completed
3,52,20,0,0,2026-01-02 12:00:00,1,15,wc-processing
4,53,20,0,3,2026-01-03 12:00:00,-1,-15,wc-completed
5,54,21,0,3,2026-01-04 12:00:00,0,-1,wc-completed
6,55,21,0,4,2026-01-05 12:00:00,1,4,wc-failed
"""
WOO_JSON = [
    {
        "id": number,
        "status": status,
        "customer_id": customer,
        "transaction_id": "",
        "date_created": "2026-01-01T13:00:00",
        "date_created_gmt": "2026-01-01T12:00:00",
        "line_items": [{"id": 9, "name": "Hat", "product_id": 20, "sku": "", "quantity": 1, "price": 15}],
        "refunds": [],
    }
    for number, status, customer in [(51, "completed", 3), (52, "processing", 0), (53, "cancelled", 3)]
]
WOO_PRODUCTS = r"""ID,Type,SKU,Name,Regular price,Categories,Parent
20,variable,,Hat,,"Clothes > Hats, Ties\, belts",
22,variation,HAT-S,Hat - S,15,,id:20
21,variable,SOCK,Sock,,Clothes > Socks,
23,variation,,Sock - Red,4,,SOCK
"""
MAGENTO = """item_id,order_id,parent_item_id,created_at,product_id,sku,name,qty_ordered,price,customer_id
1,8,,2026-01-01 12:00:00,30,HAT-S,Hat,1.0000,8.0000,3
2,8,1,2026-01-01 12:00:00,31,HAT-S,Hat S,1.0000,0.0000,3
3,9,,2026-01-02 12:00:00,40,SOCK,Sock,2.0000,2.0000,3
"""


def inspected(capsys, *words):
    """What `sparrec inspect` finds, or its message."""
    capsys.readouterr()
    try:
        main(["inspect", *map(str, words), "--json"])
    except SystemExit as ending:
        if ending.code:
            assert ending.code == 2
            return capsys.readouterr().err
    return json.loads(capsys.readouterr().out)


def remedies(message):
    """Each run of options in a message, as the words of a command."""
    return [shlex.split(found) for found in REMEDY.findall(message)]
