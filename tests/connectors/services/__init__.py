"""The connectors for services other than Kafka, and what all connectors must do."""
