-- A small database to follow: psql "$DATABASE_URL" -f shop.sql
CREATE TABLE customers (id bigint PRIMARY KEY, name text NOT NULL, country text NOT NULL);
CREATE TABLE orders (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    customer bigint NOT NULL REFERENCES customers,
    total numeric(10, 2) NOT NULL,
    status text NOT NULL DEFAULT 'open'
);

INSERT INTO customers VALUES (1, 'Ada', 'UK'), (2, 'Bram', 'NL'), (3, 'Cleo', 'NL');
INSERT INTO orders (customer, total, status)
VALUES (1, 19.99, 'open'), (2, 5.00, 'open'), (3, 40.50, 'open'), (3, 12.00, 'paid');
