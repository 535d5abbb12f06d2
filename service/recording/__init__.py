"""Recording MQTT messages to MCAP files, and playing recordings and other files back."""
