"""The exports that are known by their columns, as a table of data. docs/known-layouts.md has a recipe for each."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from sparrec.data import Stage


@dataclass(frozen=True)
class KnownLayout:
    """Headers are matched as loosely as any, and `a|b` is the first of the two that is there."""

    name: str
    marks: tuple[str, ...]  # headers or records that it always has, beside the column of its items
    columns: Mapping[str, str]  # role → header; a role that is not here goes by the usual names
    events: Mapping[Stage, str] = field(default_factory=dict)  # its own event names, which then hold in any file
    # A column or record → those that it is taken from, each where the ones before it are empty.
    merged: Mapping[str, str] = field(default_factory=dict)
    filled: Mapping[str, str] = field(default_factory=dict)  # a column → the one whose rows share its value
    guests: tuple[str, ...] = ()  # user ids that stand for anyone
    note: str = ""


@dataclass(frozen=True)
class KnownCatalog:
    """An export of products, in which a variant's row leaves out what its product's row says."""

    name: str
    marks: tuple[str, ...]
    columns: Mapping[str, str]
    parent: str  # the column that points to the product's row
    parent_keys: Mapping[str, str]  # the columns that it may point by, each with what stands before the value
    own: str = "(?!)"  # a pattern for the columns that no variant inherits
    options: tuple[str, ...] = ()  # with the title, these name a variant that has no id, as its orders do
    no_option: str = ""


_SHOPIFY_STATUS = "A refunded order is a return, and a cancelled one is left out."
_PIXEL_VARIANTS = (
    "data.productVariant|data.cartLine.merchandise|data.checkout.lineItems.variant"  # the others only show items
)

EVENT_LAYOUTS = (
    KnownLayout(
        "Shopify's orders",
        marks=("Name", "Lineitem quantity"),
        columns={
            "user_id": "Email",
            "item_id": "Lineitem sku|Lineitem name",
            "timestamp": "Created at",
            "order_id": "Name",
            "quantity": "Lineitem quantity",
            "price": "Lineitem price",
            "title": "Lineitem name",
            "status": "Financial Status",
            "cancelled": "Cancelled at",
        },
        merged={"Lineitem sku": "Lineitem sku|Lineitem name"},
        filled={"Email": "Name", "Financial Status": "Name", "Cancelled at": "Name"},
        note=f"{_SHOPIFY_STATUS} An item without a SKU goes by its name.",
    ),
    KnownLayout(
        "Shopify's orders in JSON",
        marks=("financial_status", "line_items"),
        columns={
            "user_id": "email|customer.id",  # its `user_id` is a member of the staff
            "item_id": "line_items.sku|line_items.name",
            "timestamp": "created_at",
            "order_id": "name|id",
            "title": "line_items.name",
            "status": "financial_status",
            "cancelled": "cancelled_at",
        },
        merged={"line_items.sku": "line_items.sku|line_items.name", "email": "email|customer.id"},
        note=f"{_SHOPIFY_STATUS} An item without a SKU goes by its name.",
    ),
    KnownLayout(
        "Shopify's customer events",
        marks=("clientId", "name", "data"),
        columns={
            "user_id": "clientId",
            "item_id": "data.productVariant.sku|data.productVariant.id",
            "event": "name",
            "order_id": "data.checkout.order.id",
            "quantity": "data.cartLine.quantity",
            "price": "data.productVariant.price.amount",
            "title": "data.productVariant.product.title",
        },
        events={
            "skip": "collection_viewed search_submitted product_removed_from_cart",
            "click": "product_viewed product_variant_viewed",
            "cart": "product_added_to_cart cart_viewed checkout_started checkout_contact_info_submitted "
            "checkout_address_info_submitted checkout_shipping_info_submitted payment_info_submitted",
            "purchase": "checkout_completed",
        },
        merged={
            "data.productVariant": _PIXEL_VARIANTS,
            "data.productVariant.sku": "data.productVariant.sku|data.productVariant.id",
            "data.cartLine.quantity": "data.cartLine.quantity|data.checkout.lineItems.quantity",
        },
    ),
    KnownLayout(
        "Google Analytics 4",
        marks=("event_name", "user_pseudo_id"),
        columns={
            "user_id": "user_pseudo_id",  # `user_id` is there only after a login
            "item_id": "items.item_id|item_id",
            "timestamp": "event_timestamp",
            "event": "event_name",
            "session_id": "ga_session_id",
            "order_id": "ecommerce.transaction_id|transaction_id",
        },
        events={
            "skip": "view_item_list view_promotion remove_from_cart",
            "click": "view_item select_item select_promotion",
            "cart": "add_to_wishlist add_to_cart view_cart begin_checkout add_shipping_info add_payment_info",
            "purchase": "purchase in_app_purchase",
            "return": "refund",
        },
    ),
    KnownLayout(
        "Segment's calls",
        marks=("event", "userId|anonymousId"),
        columns={
            "user_id": "userId",
            "item_id": "properties.product_id|properties.sku",
            "timestamp": "timestamp|originalTimestamp|receivedAt",
            "event": "event",
            "rating": "properties.rating",
            "order_id": "properties.order_id",
            "quantity": "properties.quantity",
            "price": "properties.price",
            "title": "properties.name",
        },
        events={
            "skip": "product_list_viewed product_list_filtered viewed_product_category product_removed "
            "removed_product product_removed_from_wishlist",
            "click": "product_clicked clicked_product product_viewed viewed_product product_shared",
            "cart": "product_added added_product product_added_to_wishlist wishlist_product_added_to_cart cart_viewed "
            "cart_shared checkout_started started_order order_updated updated_order",
            "purchase": "order_completed completed_order",
            "return": "order_refunded order_cancelled",
            "rating": "product_reviewed",
        },
        merged={"properties": "properties.products|properties", "userId": "userId|anonymousId"},
        filled={"userId": "anonymousId"},
        note="An anonymous id counts as the user who has logged in with it.",
    ),
    KnownLayout(
        "Segment's warehouse table",
        marks=("anonymous_id", "event", "received_at|event_text"),
        columns={"user_id": "user_id", "item_id": "product_id|sku", "timestamp": "timestamp", "position": ""},
        merged={"user_id": "user_id|anonymous_id"},
        filled={"user_id": "anonymous_id"},
        note="An anonymous id counts as the user who has logged in with it.",
    ),
    KnownLayout(
        "WooCommerce's order lines",
        marks=("order_id", "product_qty", "date_created|product_net_revenue|order_item_id"),
        columns={
            "item_id": "product_id",
            "timestamp": "date_created_gmt|date_created",
            "quantity": "product_qty",
            "line_total": "product_net_revenue",
            "status": "status",
        },
        guests=("0",),
    ),
    KnownLayout(
        "WooCommerce's orders in JSON",
        marks=("customer_id", "date_created_gmt|date_created", "status"),
        columns={
            "item_id": "line_items.product_id",
            "timestamp": "date_created_gmt|date_created",
            "order_id": "id",  # its `transaction_id` is the payment's
            "title": "line_items.name",
            "status": "status",
        },
        guests=("0",),
    ),
    KnownLayout(
        "Magento's order items",
        marks=("order_id", "qty_ordered"),
        columns={
            "item_id": "sku",  # its `item_id` is the row's key
            "timestamp": "created_at",
            "quantity": "qty_ordered",
            "title": "name",
            "returned": "qty_refunded",
            "cancelled": "qty_canceled",
            "parent_line": "parent_item_id",
        },
    ),
)

CATALOG_LAYOUTS = (
    KnownCatalog(
        "Shopify's products",
        marks=("Handle|URL handle", "Title", "Variant SKU|SKU"),
        columns={"items.item_id": "Variant SKU|SKU", "items.image": "Image Src|Product image URL"},
        parent="Handle|URL handle",
        parent_keys={"Handle|URL handle": ""},
        own=r"variant.*|option\dvalue|sku|barcode|price|compareatprice|costperitem|inventoryquantity",
        options=("Option1 Value", "Option2 Value", "Option3 Value"),
        no_option="Default Title",
    ),
    KnownCatalog(
        "WooCommerce's products",
        marks=("ID", "Type", "Name", "Parent"),
        columns={},  # the key is `ID` or `SKU`, whichever the events have
        parent="Parent",
        parent_keys={"SKU": "", "ID": "id:"},
        own="id|sku|gtin.*|stock|saleprice|position",
    ),
)
