"""What travels over MQTT: topics, the model of every message, and frames as JSON or binary."""
