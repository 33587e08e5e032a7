"""The baselines that speak HTTP: FastAPI with no auth, no middleware and no analysis.

They have the service's server, event loop, driver, pool and durability, and statements commit by themselves.
"""

import gc
import os
import sys

import uvicorn
from fastapi import FastAPI, Request, Response
from pydantic import BaseModel
from sqlalchemy import create_engine, text
from starlette.concurrency import run_in_threadpool

COLUMNS = "variant text, purchased smallint, revenue float8, latency float8"
TABLES = f"""
    CREATE TABLE plain ({COLUMNS});
    CREATE TABLE posted ({COLUMNS});
    CREATE TABLE million ({COLUMNS});
    CREATE TABLE keyed (unit text, {COLUMNS});
    CREATE TABLE bodies (body bytea);
    CREATE TABLE documents (id text PRIMARY KEY, body text);
"""
INSERT = text("INSERT INTO bodies VALUES (:body)")
SELECT = text("SELECT body FROM documents WHERE id = :id")
AGGREGATE = text("""
    SELECT count(*), sum(purchased), avg(revenue), var_samp(revenue), avg(latency), var_samp(latency)
    FROM million GROUP BY variant ORDER BY variant
""")

app = FastAPI()
engine = create_engine(
    os.environ["DATABASE_URL"].replace("postgresql:", "postgresql+psycopg:"),
    isolation_level="AUTOCOMMIT",
    pool_size=16,
    pool_use_lifo=True,
)


class Row(BaseModel):
    variant: str
    purchased: int
    revenue: float
    latency: float


@app.get("/documents/{id}")
def one_select(id: str) -> Response:
    with engine.connect() as connection:
        return Response(connection.scalar(SELECT, {"id": id}), media_type="application/json")


@app.get("/api/features/{key}")
async def held_bytes(request: Request) -> Response:
    return Response(app.state.held, media_type="application/json")


@app.post("/held")
async def hold(request: Request) -> None:
    app.state.held = await request.body()


@app.post("/bodies", status_code=201)
async def one_insert(request: Request) -> None:
    """Stores the body as it came, unread."""

    def insert(body: bytes) -> None:
        with engine.connect() as connection:
            connection.execute(INSERT, {"body": body})

    await run_in_threadpool(insert, await request.body())


@app.post("/rows", status_code=201)
def bulk_insert(rows: list[Row]) -> None:
    """By COPY, the fastest bulk insert that Postgres has."""
    with (
        engine.connect() as connection,
        connection.connection.cursor().copy("COPY posted FROM STDIN") as copy,
    ):
        for row in rows:
            copy.write_row((row.variant, row.purchased, row.revenue, row.latency))


@app.get("/gate")
def aggregate_and_test() -> list[float]:
    from benchmarks import peers  # The other baselines run without gbstats.

    with engine.connect() as connection:
        control, treatment = (
            (peers.proportion(n, purchases), peers.mean(n, *moments[:2]), peers.mean(n, *moments[2:]))
            for n, purchases, *moments in connection.execute(AGGREGATE)
        )
    return [peers.win_p_value(*arms) for arms in zip(control, treatment, strict=True)]


@app.get("/readyz")
async def ready() -> None:
    pass


if __name__ == "__main__":
    with engine.connect() as setup:
        setup.exec_driver_sql(TABLES)
    # As the service does.
    gc.freeze()
    gc.set_threshold(50_000)
    uvicorn.run(app, port=int(sys.argv[-1]), access_log=False, timeout_keep_alive=75)
