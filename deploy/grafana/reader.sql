-- Whoever can see a dashboard can send its database any query, so Grafana may only read.
CREATE ROLE grafana LOGIN IN ROLE pg_read_all_data;
