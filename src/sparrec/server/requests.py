"""What may be sent."""

from functools import cached_property
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    field_validator,
    model_validator,
)
from pydantic_core import PydanticCustomError, to_json

from sparrec.errors import unknown
from sparrec.server import limits
from sparrec.server.fields import (
    Cell,
    Columns,
    Context,
    Count,
    Key,
    Keys,
    Name,
    Number,
    PlacementName,
    Seen,
    Text,
    Time,
    Where,
    real_id,
)
from sparrec.store import LONGEST_TEXT, Event, storable


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False, use_attribute_docstrings=True)

    @model_validator(mode="before")
    @classmethod
    def _known_fields(cls, given: Any) -> Any:
        """Null stands for a field's default, and a misspelt field gets the nearest name."""
        if not isinstance(given, dict) or cls.model_config["extra"] == "allow":
            return given
        fields = cls.__pydantic_fields__
        for name in given:
            if name not in fields:
                name = ascii(name[:80])[1:-1]
                context = {"field": name, "message": str(unknown("field", name, fields))}
                raise PydanticCustomError("unknown_field", "{message}", context)
        return {name: value for name, value in given.items() if value is not None}


class Step(Body):
    """An event in a request's history. It is not stored."""

    item_id: Key
    user_id: Key | None = None
    event: Key | None = None
    """Such as view, cart or purchase. Without one, it is a purchase if it has an order, and else a click."""
    timestamp: Time | None = None
    """ISO 8601, or Unix seconds or milliseconds."""
    rating: Number | None = None
    session_id: Key | None = None
    order_id: Key | None = None
    quantity: Number | None = None
    price: Number | None = None
    list_id: Key | None = None
    """That of the list which led to it."""
    position: Annotated[int, Field(ge=0, le=10**6)] | None = None
    event_id: Key | None = None
    """An event that is sent again with the same one counts once."""
    context: Context | None = None
    """Where or how it happened, as in {"store_id": 367}."""

    def as_event(self) -> Event:
        return Event(**vars(self))


class NewEvent(Step):
    user_id: Key

    @field_validator("user_id", "item_id")
    @classmethod
    def _present(cls, key: str) -> str:
        return real_id(key)


class Events(Body):
    model_config = ConfigDict(
        json_schema_extra={"examples": [{"events": [{"user_id": "anna", "item_id": "P001", "event": "cart"}]}]}
    )

    events: Annotated[list[NewEvent], Field(max_length=limits.BATCH)]


class Placed(Body):
    placement: PlacementName | None = None
    """Where the list is shown, such as `home` or `cart`. The placements file may give it a kind, rules and a model."""
    model: Name | None = None
    """The name of a served model, in place of the placement's or of the A/B test's choice."""


class Recorded(Placed):
    record: bool = True
    """False for a preview, which is neither recorded nor explored."""


class Boost(Body):
    where: Where = Field(default_factory=dict)
    """The items that get it. With a column as `by`, all do by default."""
    by: Key
    """A number: with 1.5, the item at rank 6 is placed as if at rank 4. Or a numeric item column, such as `margin`."""
    up_to: Number | None = None
    """For a column: the boost of its highest value. By default 2."""


class Filters(Body):
    k: Count = 10
    where: Where = Field(default_factory=dict)
    """Item columns, each with the values that an item may have, or with the comparisons `lt`, `le`, `gt`, `ge`, `in`
    and `not`, as in {"on_promo": true, "price": {"lt": 20}, "department": {"not": ["FUEL"]}}."""
    block: Keys = Field(default_factory=list)
    """Items to leave out."""
    at_most: dict[Name, Count] = Field(default_factory=dict, max_length=limits.FILTER_COLUMNS)
    """The most items for each value of a column, as in {"brand": 2}."""
    boost: list[Boost] = Field(default_factory=list, max_length=limits.BOOSTS)
    """As in [{"where": {"brand": "Own"}, "by": 1.5}, {"by": "margin"}]."""
    pin: dict[Name, Key] = Field(default_factory=dict, max_length=limits.PINS)
    """Items for positions, which count from 1, as in {"1": 42}. It holds only if the filters let the item pass."""

    @cached_property
    def rules(self) -> bytes:
        """As JSON, the arguments of `Rules.of` that many visitors' requests share."""
        return self._rules()

    def require(self, where: dict[str, Any]) -> None:
        """Adds conditions on columns that its own `where` has too. Call it on a copy, before anything reads `rules`."""
        self.__dict__["rules"] = self._rules(also=where) if where else self._rules()

    def _rules(self, **further: Any) -> bytes:
        names = "where", "at_most", "boost", "pin"
        return to_json({name: own for name in names if (own := getattr(self, name))} | further)


class Listing(Filters):
    columns: list[Name] = Field(default_factory=list, max_length=limits.ANSWER_COLUMNS)
    """Item columns for each item of the answer to carry, such as `title` and `price`."""


class Visitor(Placed, Filters):
    model_config = ConfigDict(json_schema_extra={"examples": [{"user_id": "anna", "k": 10}]})

    user_id: Key | None = None
    history: list[Step] = Field(default_factory=list, max_length=limits.HISTORY)
    """Events to base the list on, oldest first. They come after what is known of the user."""
    cart: Keys = Field(default_factory=list)
    """Items in the basket now, for a list that completes it. They never come back in it, and are not stored."""
    item_id: Key | None = None
    """The item on the page, which stays out of the list. A placement may base its list on it."""
    context: Context = Field(default_factory=dict)
    """Values of the model's context columns, as in {"store_id": 367}, and the request's time under `timestamp`."""
    attributes: dict[Name, Cell] = Field(default_factory=dict, max_length=limits.ITEM_COLUMNS)
    """Values of the model's user columns. They count for this request, ahead of any that are stored."""
    seen: Seen | None = None
    """`hide` for new items alone, and `only` to buy again. By default `auto`, or `keep` among candidates."""

    @property
    def filters(self) -> tuple[object, ...]:
        """Equal for requests that want the same of a history."""
        return self.k, self.seen, self.rules, *self.block


class Recommend(Recorded, Visitor, Listing):
    model_config = ConfigDict(
        json_schema_extra={
            "examples": [
                {"user_id": "anna", "k": 10},
                {"cart": ["P051"], "where": {"price": {"lt": 100}}, "at_most": {"kind": 2}, "columns": ["title"]},
                {"user_id": "anna", "seen": "only"},
            ]
        }
    )

    candidates: Annotated[Keys, Field(min_length=1)] | None = None
    """Put just these items in order: all of them, unless k is given."""
    preferences: Columns | None = None
    """Values of item columns that a newcomer likes. They stand in until something else is known."""

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if self.candidates and self.preferences:
            raise ValueError("Give either candidates or preferences")
        return self

    @property
    def length(self) -> int:
        """The most items of its list."""
        return len(set(self.candidates)) if self.candidates and "k" not in self.model_fields_set else self.k


class Explain(Visitor):
    k: Annotated[int, Field(ge=1, le=limits.EXPLAINED)] = 10
    steps: Annotated[int, Field(ge=0, le=limits.HISTORY)] | None = None
    """How many of the history's latest steps to explain. With 0, only the list is."""


class Related(Recorded, Listing):
    model_config = ConfigDict(json_schema_extra={"examples": [{"item_id": "P001", "k": 10}]})

    item_id: Key
    user_id: Key | None = None
    """Who sees the list. It picks their model of an A/B test, and serves a placement of a personal kind."""


class WithColumns(Body):
    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, Cell] = Field(init=False)

    @model_validator(mode="after")
    def _few_columns(self) -> Self:
        if len(self.__pydantic_extra__) > limits.ITEM_COLUMNS or not all(map(storable, self.__pydantic_extra__)):
            raise ValueError(f"It may have {limits.ITEM_COLUMNS} columns, with names of {LONGEST_TEXT} characters")
        return self


class NewUser(WithColumns):
    """A user, with any columns. Those that the model's users lack are kept for the next training."""

    user_id: Annotated[Key, AfterValidator(real_id)]

    @property
    def row(self) -> dict[str, Any]:
        return {"user_id": self.user_id} | self.__pydantic_extra__


class NewUsers(Body):
    model_config = ConfigDict(json_schema_extra={"examples": [{"users": [{"user_id": "anna", "age": "25-34"}]}]})

    users: Annotated[list[NewUser], Field(max_length=limits.BATCH)]


class NewItem(WithColumns):
    """An item with any of the model's item columns, whose others keep their values. A new item needs them all."""

    item_id: Key
    available: bool | None = None
    """False keeps it out of every list, in every store."""

    @property
    def row(self) -> dict[str, Any]:
        return {"item_id": self.item_id} | self.__pydantic_extra__

    @property
    def is_described(self) -> bool:
        """Whether it says more than that the item is on sale or not."""
        return bool(self.__pydantic_extra__) or self.available is None


class Items(Body):
    model_config = ConfigDict(
        json_schema_extra={
            "examples": [{"items": [{"item_id": "P001", "available": False}, {"item_id": "P002", "price": 199}]}]
        }
    )

    items: Annotated[list[NewItem], Field(max_length=limits.BATCH)]


def _with_id(given: Any) -> Any:
    return given if isinstance(given, dict) else {"item_id": given}


AskedItem = Annotated[NewItem, BeforeValidator(_with_id, json_schema_input_type=NewItem | Text | float)]


class Audience(Recorded):
    model_config = ConfigDict(
        json_schema_extra={"examples": [{"items": [{"item_id": "P001"}], "k": 10}, {"where": {"category": "Coffee"}}]}
    )

    items: Annotated[list[AskedItem], Field(min_length=1, max_length=limits.AUDIENCE_ITEMS)] | None = None
    """For an audience of each. Known items need only their id. New ones are not added."""
    where: Where = Field(default_factory=dict)
    """Instead of items, for one audience of all that match, as in {"category": "Coffee"}."""
    k: Count = 10
    cap: Count | None = None
    """The most items for one person."""
    reasons: bool = False
    seen: Literal["auto", "hide", "keep"] = "auto"

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if bool(self.items) == bool(self.where):
            raise ValueError("Give either items or where")
        return self
