"""A plain FastAPI wrapper around RecTools' `recommend`: python -m peers.rectools_server EVENTS PORT SETTINGS_JSON"""

import json
import sys
from typing import Any

import uvicorn
from fastapi import FastAPI
from pydantic import BaseModel

from peers.rectools_sasrec import _model, _read


class Question(BaseModel):
    user_id: int
    k: int = 10


def main(events: str, port: str, settings: str) -> None:
    network = json.loads(settings)
    _, dataset = _read(events)
    model = _model(network["max_length"], 1, max_steps=1)  # the weights do not change the time
    model.n_factors, model.n_blocks, model.n_heads = network["dim"], network["layers"], network["heads"]
    model.fit(dataset)
    app = FastAPI()

    def recommend(question: Question) -> dict[str, Any]:
        frame = model.recommend([question.user_id], dataset, k=question.k, filter_viewed=True)
        return {"items": frame[["item_id", "score"]].to_dict("records")}

    async def recommend_in_turn(question: Question) -> dict[str, Any]:
        return recommend(question)

    app.post("/threads")(recommend)
    app.post("/loop")(recommend_in_turn)
    uvicorn.run(app, host="127.0.0.1", port=int(port), log_level="warning")


if __name__ == "__main__":
    main(*sys.argv[1:])
