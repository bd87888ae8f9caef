-- Gold belongs to no zone, so the database decides whether an account can pay.
CREATE TABLE IF NOT EXISTS accounts (
    id integer PRIMARY KEY,
    gold bigint NOT NULL DEFAULT 1000 CHECK (gold >= 0)
);

-- The ledger. Its primary key makes a transfer idempotent.
CREATE TABLE IF NOT EXISTS transfers (
    id bigint PRIMARY KEY,
    sequence_number bigint GENERATED ALWAYS AS IDENTITY,
    payer integer NOT NULL,
    recipient integer NOT NULL CHECK (recipient <> payer),
    gold integer NOT NULL
);

-- The latest snapshot of each character. Its version makes a snapshot idempotent.
CREATE TABLE IF NOT EXISTS characters (
    player integer PRIMARY KEY,
    version bigint NOT NULL,
    position integer NOT NULL
);
