apiVersion: 1
datasources:
  - name: qtf-stream
    uid: qtf
    type: grafana-postgresql-datasource
    url: postgres:5432
    user: grafana
    jsonData:
      database: qtf
      sslmode: disable
      postgresVersion: 1500
