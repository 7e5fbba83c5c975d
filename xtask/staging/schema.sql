CREATE TABLE orders (id serial PRIMARY KEY, customer int NOT NULL, item int NOT NULL);
INSERT INTO orders (customer, item) SELECT n % 300, n FROM generate_series(1, 1000) AS n;
create role reports login password 'right';
